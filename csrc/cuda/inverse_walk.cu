// Both gradients of a 2D affine warp, found from the input's side: with no atomics and no zero
// fill.
//
// A thread walks down a column of the input's cells. The inverse map tells it the few output
// pixels that may land in each, and it tests those. It keeps the sums of its window's rows until
// it has passed them, and shares a row's columns with its neighbours by shuffles. So each upstream
// value is read once, and the image is read and its gradient written in whole rows.
//
// A map that magnifies too much has no such short list, and a border gathers points from far away.
// Those are left to the pooled scatter.
#include "cuda/plain.cuh"
#include "cuda/plain_scatter.cuh"

namespace stnkit {
namespace {

constexpr int kThreads = 128;
constexpr int kMostCandidates = 4;  // along each axis of the output

// What the registers allow, for a thread whose panes hold this many numbers.
template <int kHeld>
constexpr int kBlocksAtOnce = kHeld <= 16   ? 8
                              : kHeld <= 32 ? 6
                              : kHeld <= 64 ? 4
                              : kHeld <= 96 ? 3
                                            : 2;

struct Walk {
  Geometry<float, 2> geometry;
  const float* theta;
  int64_t theta_stride;
  View<int, 2> input, upstream, gradient;
  float last[2];          // the output's last pixel
  float low[2], high[2];  // the walk takes the points with low <= position < high
  Divisor columns;        // of cells: the image's width, and those that hang over its left edge
  int strips, strip_rows;
  bool* walked;  // (items)
  ThetaSum<float, 2> theta_sum;
};

// The box of output pixels round those that land in a cell.
struct Preimage {
  float origin[2], step[2];  // of its centre, down a column of cells
  float reach[2];            // its half sides

  STN_DEVICE Preimage(const Walk& call, const Matrix<float, 2>& matrix, float cell_x) {
    constexpr float kRounding = 0x1p-20f;  // several times what any of these sums can lose
    const auto& m = matrix.entry;
    const auto& geometry = call.geometry;
    const float per_area = 1 / (m[0][0] * m[1][1] - m[0][1] * m[1][0]);
    const float condition = (fabsf(m[0][0] * m[1][1]) + fabsf(m[0][1] * m[1][0])) * fabsf(per_area);
    float half_cell[2];
    STN_UNROLL
    for (int a = 0; a < 2; ++a) {
      const float largest = fabsf(m[a][0]) * call.last[0] + fabsf(m[a][1]) * call.last[1] +
                            fabsf(m[a][2]) + geometry.boundary[a].last + 8;
      half_cell[a] = 0.5f + kRounding * condition * largest;
    }
    const float top[] = {cell_x + 0.5f - geometry.input[0].shift - m[0][2],
                         0.5f - geometry.input[1].shift - m[1][2]};
    const float inverse[2][2] = {{m[1][1] * per_area, -m[0][1] * per_area},
                                 {-m[1][0] * per_area, m[0][0] * per_area}};
    STN_UNROLL
    for (int a = 0; a < 2; ++a) {
      origin[a] = inverse[a][0] * top[0] + inverse[a][1] * top[1] + geometry.output[a].shift;
      step[a] = inverse[a][1];
      reach[a] = fabsf(inverse[a][0]) * half_cell[0] + fabsf(inverse[a][1]) * half_cell[1] +
                 kRounding * call.last[a];
    }
  }

  STN_DEVICE float centre(int a, float cell_y) const { return origin[a] + step[a] * cell_y; }

  // Whether no box is more than `pixels` long. Never for a singular or non-finite matrix.
  STN_DEVICE bool is_within(int pixels) const {
    return reach[0] < 0.499f * pixels && reach[1] < 0.499f * pixels;
  }
};

// A thread's K by K pixels of C channels, which slide down the image a row at a time.
template <int K, int C>
struct Pane {
  float value[K * K][C] = {};

  STN_DEVICE void slide() {
    STN_UNROLL
    for (int i = 0; i < K * K * C; ++i) {
      value[i / C][i % C] = i / C + K < K * K ? value[(i / C + K) % (K * K)][i % C] : 0;
    }
  }

  // The pane's places, as the offsets that a Stencil walks.
  static STN_DEVICE auto places() {
    struct {
      int along[2][K];
    } places;
    STN_UNROLL
    for (int k = 0; k < K; ++k) places.along[0][k] = k, places.along[1][k] = k * K;
    return places;
  }
};

// A thread takes C channels, and H of a cell's points at a time.
template <class Kernel, int C, int H, bool kTheta>
__global__ void __launch_bounds__(kThreads,
                                  kBlocksAtOnce<Kernel::taps * Kernel::taps * C * (1 + kTheta)>)
    walk_kernel(const __grid_constant__ Walk call) {
  constexpr int K = Kernel::taps, kOverlap = K - 1;
  const auto geometry = plain_geometry<true>(call.geometry);
  const int item = blockIdx.z, lane = threadIdx.x % kWarp;
  const auto source = load_plain_matrix(geometry, call.theta + item * call.theta_stride);
  const auto position_of = [&](float x, float y) {
    return source.position(geometry, PerAxis<float, 2>{x, y}, [] { return Matrix<float, 2>{}; });
  };
  const auto channels = [&](const View<int, 2>& view, int offset) {
    return opaque(view.item<float>(item) + (blockIdx.y * C * view.channel_stride + offset));
  };

  // The columns of all the strips are laid end to end. A warp's first lanes repeat the last ones
  // of the warp before it, as its first rows do those of the strip above, and own no cells.
  const int warp = (blockIdx.x * kThreads + threadIdx.x) / kWarp;
  const int number = warp * (kWarp - kOverlap) + lane - kOverlap;
  int strip = max(number, 0);
  const int x = call.columns.peel(strip) - kOverlap;  // of the pane's first pixel, as is y
  const bool exists = number >= 0 && strip < call.strips, is_owner = exists && lane >= kOverlap;
  const int top = exists ? strip * call.strip_rows : 0;
  const int rows_left = exists ? geometry.boundary[1].size - top : -K;
  // Which steps write a row, read one, and count towards theta's gradient.
  const unsigned writes_until = opaque(is_owner && x >= 0 ? rows_left : 0);
  const int reads_until =
      opaque(x + kOverlap < geometry.boundary[0].size ? rows_left - kOverlap : -K);
  const int counts_from = opaque(!is_owner ? INT32_MAX : top == 0 ? -K : 0);
  const auto upstream = channels(call.upstream, 0);
  auto input = channels(call.input, top * call.input.stride[1] + x + kOverlap);
  const auto gradient = channels(call.gradient, top * call.gradient.stride[1] + x);

  const float cell_x = x + Kernel::before;
  const Preimage preimage(call, source.input_from_output, cell_x);
  const bool is_walked = preimage.is_within(kMostCandidates), is_wide = !preimage.is_within(2);
  if (threadIdx.x == 0 && blockIdx.x == 0 && blockIdx.y == 0) call.walked[item] = is_walked;
  const float left = opaque(is_walked && exists ? fmaxf(cell_x, call.low[0]) : NAN);
  const float right = opaque(fminf(cell_x + 1, call.high[0]));
  float cell_y = top - kOverlap + Kernel::before;

  const auto write_row = [&](int row, const PerAxis<Sums<float, 1>, C>& total) {
    if (unsigned(row) >= writes_until) return;
    auto to = gradient.displaced_by(row * call.gradient.stride[1]);
    STN_UNROLL
    for (int c = 0; c < C; ++c, to = to.displaced_by(int(call.gradient.channel_stride)))
      to.write(int64_t(0), total[c]);
  };

  // A crop leaves most strips untouched.
  bool is_reached = is_walked && exists;
  STN_UNROLL
  for (int a = 0; a < 2; ++a) {
    const float start = preimage.centre(a, cell_y),
                end = preimage.centre(a, cell_y + (call.strip_rows + kOverlap - 1));
    is_reached &= fmaxf(start, end) + preimage.reach[a] >= 0 &&
                  fminf(start, end) - preimage.reach[a] <= call.last[a];
  }
  const int rows = __any_sync(kWholeWarp, is_reached) ? call.strip_rows : -kOverlap;
  _Pragma("unroll 2") for (int row = max(rows, 0); row < call.strip_rows; ++row) write_row(row, {});

  MatrixGradient<float, 2> of_matrix{};
  Pane<K, C> image, sums;
  _Pragma("unroll 1") for (int row = -kOverlap; row < rows; ++row, cell_y += 1) {
    float first[2], last[2];
    bool is_near = true;  // the pane's newest pixel may be a tap of some point
    STN_UNROLL
    for (int a = 0; a < 2; ++a) {
      const float centre = preimage.centre(a, cell_y);
      first[a] = ceilf(fmaxf(centre - preimage.reach[a], 0));
      last[a] = fminf(centre + preimage.reach[a], call.last[a]);
      is_near &= first[a] - last[a] <= 1 + 2 * kOverlap * preimage.reach[a];
    }
    PerAxis<float, C> newest;
    if constexpr (kTheta) {
      newest = generate<C>([&](int c) {
        return read_plane(input, int64_t(0), c, call.input.channel_stride,
                          is_near && row < reads_until);
      });
      input = input.displaced_by(call.input.stride[1]);
    }

    // Bit 4 j + i stands for the pixel (i, j) past the first. They are tested in squares of four.
    const float above = fmaxf(cell_y, call.low[1]), below = fminf(cell_y + 1, call.high[1]);
    const auto test_square = [&](float corner_x, float corner_y) {
      unsigned found = 0;
      STN_UNROLL
      for (int i = 0; i < 4; ++i) {
        const float at_x = i % 2 ? corner_x + 1 : corner_x, at_y = i / 2 ? corner_y + 1 : corner_y;
        const auto position = position_of(at_x, at_y);
        const bool lands = at_x <= last[0] & at_y <= last[1] & position[0] >= left &
                           position[0] < right & position[1] >= above & position[1] < below;
        if (lands) found |= 1 << i / 2 * kMostCandidates + i % 2;
      }
      return found;
    };
    unsigned hits = 0;
    if (__any_sync(kWholeWarp, is_near)) {
      hits = test_square(first[0], first[1]);
      _Pragma("unroll 1") for (int square = is_wide ? 3 : 0; square > 0; --square) {
        const int i = square % 2 * 2, j = square / 2 * 2;
        hits |= test_square(first[0] + i, first[1] + j) << j * kMostCandidates + i;
      }
    }

    struct Hit {
      PerAxis<float, 2> pixel;
      PerAxis<float, C> amount;
      bool is_real;
    };
    // With none left, a pixel with no gradient stands in, so that the warp stays together.
    const auto next_hit = [&](int) {
      const bool is_real = hits;
      const unsigned bit = 31 - __clz(hits | 1);
      hits &= ~(1u << bit);
      const PerAxis<int, 2> pixel{int(first[0]) + int(bit % kMostCandidates),
                                  int(first[1]) + int(bit / kMostCandidates)};
      const int at = call.upstream.offset(pixel);
      const auto read = [&](int c) {
        return read_plane(upstream, at, c, call.upstream.channel_stride, is_real);
      };
      return Hit{as_position<float>(pixel), generate<C>(read), is_real};
    };
    bool any = __any_sync(kWholeWarp, hits);
    auto hit = generate<H>(next_hit);

    if constexpr (kTheta) {
      image.slide();
      STN_UNROLL
      for (int i = 0; i < K * C; ++i) {
        const float own = newest[i % C];
        image.value[K * K - 1 - i / C][i % C] =
            i / C ? __shfl_up_sync(kWholeWarp, own, i / C) : own;
      }
    }
    while (any) {
      STN_UNROLL
      for (const Hit& one : hit.values) {
        const Stencil<Kernel, float, 2> stencil(position_of(one.pixel[0], one.pixel[1]));
        if constexpr (kTheta) {
          const auto by_position = stencil.slopes(image.places(), [&](int place) {
            float dot = one.amount[0] * image.value[place][0];
            STN_UNROLL
            for (int c = 1; c < C; ++c) dot += one.amount[c] * image.value[place][c];
            return dot;
          });
          if (one.is_real && row >= counts_from)
            source.pull_back(geometry, one.pixel, by_position, of_matrix);
        }
        STN_UNROLL
        for (int place = 0; place < K * K; ++place) {
          const float weight =
              stencil.axis[1].weight[place / K] * stencil.axis[0].weight[place % K];
          STN_UNROLL
          for (int c = 0; c < C; ++c) sums.value[place][c] += weight * one.amount[c];
        }
      }
      any = __any_sync(kWholeWarp, hits);
      if (any) hit = generate<H>(next_hit);
    }

    const auto total = generate<C>([&](int c) {
      Sums<float, 1> total{sums.value[0][c]};
      STN_UNROLL
      for (int k = 1; k < K; ++k) total.lane[0] += __shfl_up_sync(kWholeWarp, sums.value[k][c], k);
      return total;
    });
    write_row(row, total);
    sums.slide();
  }
  if constexpr (kTheta)
    call.theta_sum.add<true>(item, blockIdx.y * gridDim.x + blockIdx.x, of_matrix);
}

bool walk_pays(const Backward& call) {
  const Image &gradient = call.grad_input, &upstream = call.upstream;
  // The work follows the input's size, and a much larger output means a map that magnifies.
  return can_invert(call) && gradient.size[1] >= 16 && gradient.size[0] >= 16 &&
         upstream.elements() >= 1 << 20 && gradient.pixels() <= 4 * upstream.pixels() &&
         upstream.pixels() <= 3 * gradient.pixels();
}

template <class Kernel, int C>
Work plan(const Backward& backward, Launch& launch) {
  constexpr int kOverlap = Kernel::taps - 1, H = Kernel::taps == 2 ? 2 : 1;
  const Sampling& sampling = backward.sampling;
  const Image &gradient = backward.grad_input, &upstream = backward.upstream;
  const Theta& theta = sampling.coordinates.theta;
  Walk call{Geometry<float, 2>::of(sampling.options, gradient.size, upstream.size),
            static_cast<const float*>(theta.data),
            theta.batch_stride,
            View<int, 2>::of(backward.input),
            View<int, 2>::of(upstream),
            View<int, 2>::of(gradient)};
  Walked walked{.interior_only = holds_points(sampling)};
  for (int a = 0; a < 2; ++a) {
    using Axis = Taps<Kernel, float>;
    call.last[a] = upstream.size[a] - 1;
    call.low[a] = walked.interior_only ? std::nextafter(Axis::kInteriorFrom, INFINITY) : -INFINITY;
    call.high[a] = walked.interior_only ? Axis::interior_to(call.geometry.boundary[a]) : INFINITY;
  }
  // Long strips repeat fewer rows, and short ones fill the GPU.
  const int64_t rows = clamp<int64_t>(gradient.elements() / C / (3 * resident_threads()),
                                      4 * kOverlap, kOverlap > 1 ? 32 : 8);
  call.strips = divide_up(gradient.size[1], rows);
  call.strip_rows = divide_up<int64_t>(gradient.size[1], call.strips);
  call.columns = Divisor::of(gradient.size[0] + kOverlap);
  const dim3 blocks(divide_up<int64_t>(int64_t(call.strips) * call.columns.value,
                                       kThreads / kWarp * (kWarp - kOverlap)),
                    gradient.channels / C, gradient.batch);
  walked.items = call.walked = launch.scratch.take<bool>(gradient.batch);
  walked.blocks = int64_t(blocks.x) * blocks.y;
  const Work leftovers = plan_leftovers(backward, walked, call.theta_sum, launch);
  const auto kernel = backward.grad_coordinates.present() ? walk_kernel<Kernel, C, H, true>
                                                          : walk_kernel<Kernel, C, H, false>;
  return [=, &launch] {
    enqueue(kernel, blocks, kThreads, launch, call);
    leftovers();
  };
}

}  // namespace

Work plan_inverse_walk(Backward& call, Launch& launch) {
  if (!walk_pays(call)) return {};
  Work work;
  visit_filter(call.sampling.options.filter, [&]<class Kernel>(Kernel) {
    if constexpr (Kernel::taps > 1) {
      visit_constant<1, 3, 4>(plain_run(call.grad_input),
                              [&]<int C>(Constant<C>) { work = plan<Kernel, C>(call, launch); });
    }
  });
  call.grad_coordinates = {};
  return work;
}

}  // namespace stnkit

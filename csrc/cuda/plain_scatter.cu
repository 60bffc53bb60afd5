// Both gradients of a plain call in one kernel, which pools the input's. With few channels that
// spares reading the grid and the upstream gradient twice.
//
// A block that has a small item to itself also clears its image, so that the call is one launch.
#include <numeric>

#include "cuda/plain_gradient.cuh"
#include "cuda/plain_scatter.cuh"
#include "cuda/pool.cuh"

namespace stnkit {
namespace {

template <int D>
struct PlainScatter : PlainGradient<D> {
  View<int, D> sums;
  Target<D> target;
  float touching[D][2];  // a point that is not between these positions reads no pixel
  Walked walked;
  int cleared;  // elements of the image that each block clears
};

// Where the windows start of the points that touch the image. `are_interior` says that all do.
template <class Kernel, int D, class Thread, class Points>
STN_DEVICE Starts<D> starts_of(const PlainScatter<D>& call, const Thread& thread,
                               const Points& points, bool are_interior) {
  auto extent = thread.extent_of(points);
  if (!are_interior) {
    extent = {generate<D>([](int) { return INFINITY; }),
              generate<D>([](int) { return -INFINITY; })};
    STN_UNROLL
    for (const auto& point : points.values) {
      auto position = point.position;
      bool touches = point.live;
      STN_UNROLL
      for (int a = 0; a < D; ++a) {
        touches &= position[a] >= call.touching[a][0] & position[a] <= call.touching[a][1];
        const auto& boundary = thread.geometry.boundary[a];
        if (float direction; boundary.padding == Padding::reflection)
          position[a] = boundary.reflect(position[a], direction);
      }
      STN_UNROLL
      for (int a = 0; a < D; ++a) {
        if (touches) extent.include(a, position[a]);
      }
    }
  }
  Starts<D> starts;
  STN_UNROLL
  for (int a = 0; a < D; ++a) {
    const auto start_of = [&](float position) {
      return __float2int_rd(
          clamp(position - Kernel::before, 0.0f, thread.geometry.boundary[a].last));
    };
    if (extent.least[0] <= extent.most[0])
      starts.lowest[a] = start_of(extent.least[a]), starts.highest[a] = start_of(extent.most[a]);
  }
  return starts;
}

// Returns the block's part of theta's gradient, as ThetaSum::over_block does. `kLoops` says that
// the block may take more tiles, and then `is_first` is true until one has used the pool.
template <int C, bool kBoth, bool kLoops, class Kernel, int D, bool kMatrix, int P>
STN_DEVICE float scatter_tile(const PlainScatter<D>& call,
                              PlainThread<Kernel, D, kMatrix, true, P>& thread, bool was_walked,
                              bool& is_first) {
  using Own = Stencil<Kernel, float, D>;
  auto point = thread.advance();
  const bool is_interior = thread.are_interior(point);
  if (was_walked) {
    bool any_left = false;
    STN_UNROLL
    for (auto& one : point.values)
      any_left |= one.live &= !is_interior && !Own::is_plain(thread.geometry, one.position);
    if (!__any_sync(kWholeWarp, __syncthreads_or(any_left))) return 0;
  }
  const bool is_simple = is_interior && !was_walked;
  const auto starts = starts_of<Kernel>(call, thread, point, is_simple);

  const int channels = C < 4 || kBoth ? C : call.group_channels;
  float amount[C][P];
  const auto read = [&](int done) {
    const auto read_as = [&]<class T>(Pixels<T>) {
      const auto first = thread.template first_channel<T>(call.output, thread.item) +
                         done * call.output.channel_stride;
      STN_UNROLL
      for (int i = 0; i < C * P; ++i) {
        const int p = i / C, c = i % C;
        amount[c][p] = read_plane(first, call.output.offset(point[p].pixel), c,
                                  call.output.channel_stride, point[p].live && done + c < channels);
      }
    };
    kBoth ? read_as(Pixels<float>{nullptr, {}})
          : with_pixels<float>(nullptr, call.output.dtype, read_as);
  };
  read(0);
  const int image = thread.image();
  float* sums = thread.template first_channel<float>(call.sums, image).at;
  if (is_first) {
    clear_pool(call.target.pool_size);
    _Pragma("unroll 1") for (int i = threadIdx.x; i < call.cleared; i += blockDim.x) sums[i] = 0;
    is_first = false;
  }

  // Under a matrix, a warp that touches no pixel has nothing to do but keep the block company.
  const bool has_work = !kMatrix || __any_sync(kWholeWarp, starts.highest[0] >= 0);
  float of_theta = 0;
  if constexpr (kBoth) {
    const auto input = plane_reader(thread.template first_channel<float>(call.input, image),
                                    call.input.channel_stride);
    PerAxis<float, D> by_position[P] = {};
    if (has_work) {
      thread.for_each_stencil(point, is_simple, [&](int p, const Own& stencil, const auto& taps) {
        by_position[p] = slopes_over_channels(
            stencil, taps, generate<C>([&](int c) { return amount[c][p]; }), input);
      });
    }
    MatrixGradient<float, D> of_matrix{};
    STN_UNROLL
    for (int p = 0; p < P; ++p) {
      if (point[p].live) call.template take<kMatrix>(thread, point[p], by_position[p], of_matrix);
    }
    if constexpr (kMatrix) of_theta = call.theta_sum.template over_block<true>(of_matrix);
  }

  const auto place = [&](auto add) {
    const auto place_all = [&](auto interior) {
      STN_UNROLL
      for (int p = 0; p < P; ++p) {
        // Placing a stencil again is cheaper than holding it in registers.
        const auto position = generate<D>([&](int a) { return opaque(point[p].position[a]); });
        add(p,
            Window(thread.geometry, thread.stencil_at(interior, position),
                   interior || point[p].live),
            interior);
      }
    };
    if (is_simple) return place_all(Constant<true>{});
    if (has_work) place_all(Constant<false>{});
  };
  Target<D> target = call.target;
  target.stride[0] = target.interleaved = 1;
  pool_tile<Kernel>(target, starts, amount, channels, sums, kLoops, place, read);
  return of_theta;
}

template <class Kernel, int D, int C>
constexpr int kPoints = C * kTaps<Kernel, D> <= 12 ? 4 : 2;

template <class Kernel, int D, bool kMatrix, int C, int P, bool kBoth>
__global__ void __launch_bounds__(kBlock, 4)
    scatter_kernel(const __grid_constant__ PlainScatter<D> call) {
  PlainThread<Kernel, D, kMatrix, true, P> thread(call);
  bool is_first = true;
  const float of_theta = scatter_tile<C, kBoth, false>(call, thread, false, is_first);
  if constexpr (kMatrix && kBoth) call.theta_sum.keep(thread.item, thread.block(), of_theta);
}

// Usually there is little or nothing left over, so few blocks each look through many tiles.
template <class Kernel, int C, int P, bool kBoth>
__global__ void __launch_bounds__(kBlock, 3)
    leftovers_kernel(const __grid_constant__ PlainScatter<2> call) {
  PlainThread<Kernel, 2, true, true, P> thread(call);
  const bool was_walked = __any_sync(kWholeWarp, call.walked.items[thread.item]);
  const int rounds = was_walked && !call.walked.interior_only ? 0 : call.rounds;
  bool is_first = true;
  float of_theta = 0;
  _Pragma("unroll 1") for (int round = 0; round < rounds; ++round) {
    of_theta += scatter_tile<C, kBoth, true>(call, thread, was_walked, is_first);
  }
  if constexpr (kBoth)
    call.theta_sum.keep(thread.item, call.walked.blocks + thread.block(), of_theta);
}

// Calls visit(Kernel{}, Constant<D>{}, Constant<kMatrix>{}, Constant<C>{}, Constant<kBoth>{}).
template <class Visit>
void visit_scatter(const Sampling& sampling, const Image& sums, bool makes_both, Visit&& visit) {
  visit_plain(
      sampling, sums, true,
      [&]<class T, bool kRows>(T, auto kernel, auto rank, auto matrix, auto run, Constant<kRows>) {
        if constexpr (std::is_same_v<T, float> && kRows) {
          visit_constant<false, true>(makes_both,
                                      [&](auto both) { visit(kernel, rank, matrix, run, both); });
        }
      });
}

// A block of a kernel that makes both gradients takes just C channels.
template <class Kernel, int D, int C, bool kBoth>
PlainScatter<D> arguments(const Backward& backward, const Image& sums, int points, int rounds,
                          int widest) {
  const Image &upstream = backward.upstream, &grad_grid = backward.grad_coordinates.grid;
  const int group = C < 4 || kBoth ? C : std::gcd(pooled_channels(upstream), sums.channels);
  PlainScatter<D> call{{PlainCall<D>::of(backward.sampling, kBoth ? backward.input : sums, upstream,
                                         points, rounds, group, widest),
                        static_cast<float*>(grad_grid.data), grad_grid.batch_stride},
                       View<int, D>::of(sums),
                       Target<D>::of(sums, Kernel::taps, C)};
  for (int a = 0; a < D; ++a) {
    const auto& boundary = call.geometry.boundary[a];
    const float margin = boundary.holds() ? INFINITY : Kernel::taps / 2;
    call.touching[a][0] = -margin, call.touching[a][1] = boundary.last + margin;
  }
  return call;
}

template <bool kSumsTheta, int D>
Work plan(void (*kernel)(PlainScatter<D>), PlainScatter<D>& call, const Backward& backward,
          Launch& launch) {
  const int64_t items = backward.upstream.batch;
  if (kSumsTheta) {
    call.theta_sum =
        ThetaSum<float, D>::of(backward.grad_coordinates.theta, call.geometry, items,
                               call.walked.blocks + call.blocks_per_item(), launch.scratch);
  }
  return [=, &launch] {
    enqueue_plain(kernel, items, launch, call, call.target.shared_bytes());
    if (kSumsTheta) call.theta_sum.finish(items, launch);
  };
}

}  // namespace

bool can_make_both(const Backward& call) {
  return call.grad_coordinates.present() && call.input.dtype == Dtype::float32 &&
         is_plain(call.sampling, call.input, call.upstream) &&
         reads_in_rows(call.sampling, call.input);
}

bool can_invert(const Backward& call) {
  const Sampling& sampling = call.sampling;
  const Image &gradient = call.grad_input, &upstream = call.upstream;
  return sampling.rank == 2 && sampling.coordinates.theta.data &&
         sampling.is_one_to_one(gradient, upstream) && gradient.dtype == Dtype::float32 &&
         gradient.batch <= 65535 && is_plain(sampling, gradient, upstream) &&
         reads_in_rows(sampling, gradient) &&
         (!call.grad_coordinates.present() || can_make_both(call));
}

Work plan_plain_scatter(Backward& backward, const Image& sums, Launch& launch) {
  const Sampling& sampling = backward.sampling;
  const Image &upstream = backward.upstream, &grad_grid = backward.grad_coordinates.grid;
  if (!is_plain(sampling, sums, upstream) || !reads_in_rows(sampling, sums)) return {};
  // A grid's gradient is one thread's to write, so that thread must have all the channels.
  const bool makes_both = can_make_both(backward) && sums.channels <= 4 &&
                          (!grad_grid.data || (sums.channels != 2 && takes_pairs(grad_grid)));
  const bool shares_images = !sampling.is_one_to_one(sums, upstream);
  Work work;
  visit_scatter(sampling, sums, makes_both,
                [&]<class Kernel, int D, bool kMatrix, int C, bool kBoth>(
                    Kernel, Constant<D>, Constant<kMatrix>, Constant<C>, Constant<kBoth>) {
                  constexpr int P = kPoints<Kernel, D, C>;
                  auto call = arguments<Kernel, D, C, kBoth>(backward, sums, P, 1, kBlock);
                  const bool is_whole = !shares_images &&
                                        call.blocks_per_item() == call.groups.value &&
                                        sums.pixels() <= 16 * P * call.threads();
                  if (is_whole) {
                    call.cleared = call.group_channels * sums.pixels();
                  } else if (pooling_pays(sampling, upstream, sums)) {
                    call = arguments<Kernel, D, C, kBoth>(backward, sums, P, 1, kWarp);
                  } else {
                    return;
                  }
                  const Work add = plan<(kMatrix && kBoth)>(
                      scatter_kernel<Kernel, D, kMatrix, C, P, kBoth>, call, backward, launch);
                  work = [=, &launch] {
                    if (!is_whole) clear(Bytes::of(sums), launch);
                    add();
                  };
                });
  if (work && makes_both) backward.grad_coordinates = {};
  return work;
}

Work plan_leftovers(const Backward& backward, const Walked& walked, ThetaSum<float, 2>& theta_sum,
                    Launch& launch) {
  const Image& sums = backward.grad_input;
  Work work;
  visit_scatter(
      backward.sampling, sums, backward.grad_coordinates.present(),
      [&]<class Kernel, int D, bool kMatrix, int C, bool kBoth>(
          Kernel, Constant<D>, Constant<kMatrix>, Constant<C>, Constant<kBoth>) {
        if constexpr (kMatrix && D == 2) {
          constexpr int P = 2;
          const int widest = walked.interior_only ? 0 : kWarp;
          const auto tiles = arguments<Kernel, D, C, kBoth>(backward, sums, P, 1, widest);
          const int64_t waves = tiles.blocks_per_item() * sums.batch * kBlock / resident_threads();
          // A border leaves work in some tiles of every item, which a block a tile shares out
          // evenly.
          const int64_t most = walked.interior_only ? 1 : larger<int64_t>(waves, 1);
          const int64_t depth = tiles.blocks.y;
          auto call = arguments<Kernel, D, C, kBoth>(
              backward, sums, P, divide_up(depth, divide_up(depth, most)), widest);
          call.walked = walked;
          work = plan<kBoth>(leftovers_kernel<Kernel, C, P, kBoth>, call, backward, launch);
          theta_sum = call.theta_sum;
        }
      });
  return work;
}

}  // namespace stnkit

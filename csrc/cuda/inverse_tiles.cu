// Both gradients of a linear 2D affine warp with zeros padding, as gathers from shared memory: with
// no atomics and no zero fill.
//
// The points that read a pixel lie in a small window of the output, which the inverse map gives. So
// a block on a tile of the input stages the upstream gradient, and each pixel weighs all the points
// of its window. A block on a tile of the output stages the input, for theta's gradient. One launch
// has both kinds, so that the second finds the upstream gradient in L2.
//
// A map that magnifies or shrinks too much for that is left to the pooled scatter.
#include "cuda/affine_tiles.cuh"
#include "cuda/plain_scatter.cuh"

namespace stnkit {
namespace {

constexpr int P = kTilePixels;
constexpr int kMostWindow = 8;  // along each axis

struct Tiles : TiledWarp {
  View<int, 2> gradient;
  int output_tiles;  // which come first; none if theta's gradient is not wanted
  Divisor across_input;
  bool* inverted;  // (items)
  ThetaSum<float, 2> theta_sum;
};

// The windows of output pixels whose points may read each pixel of the input.
struct Windows {
  float inverse[2][2], start[2];
  int count[2];

  STN_DEVICE int first(int a, float x, float y) const {
    return __float2int_rd(fmaf(inverse[a][0], x, fmaf(inverse[a][1], y, start[a])));
  }
};

struct Plan : Tile {
  Windows windows;
  bool has_work;

  // Returns whether the item is one for this kernel, which a singular or non-finite one is not.
  STN_DEVICE bool invert(const Tiles& call) {
    const auto& m = matrix;
    const float per_area = __fdividef(1, m[0][0] * m[1][1] - m[0][1] * m[1][0]);
    bool suits = is_near(call);
    float box = 1;
    STN_UNROLL
    for (int a = 0; a < 2; ++a) {
      auto& row = windows.inverse[a];
      row[a] = m[1 - a][1 - a] * per_area, row[1 - a] = -m[a][1 - a] * per_area;
      const float reach = fabsf(row[0]) + fabsf(row[1]);
      windows.start[a] = call.geometry.output[a].shift - reach + 1;
      STN_UNROLL
      for (int b = 0; b < 2; ++b)
        windows.start[a] -= row[b] * (call.geometry.input[b].shift + m[b][2]);
      windows.count[a] = __float2int_ru(2 * reach);
      // Rounding moves a window, and the weight that then falls outside grows with the slopes.
      suits &= reach > 0 && 2 * reach <= kMostWindow && fabsf(windows.start[a]) < 0x1p20f &&
               reach * (fabsf(m[0][a]) + fabsf(m[1][a])) <= 4;
      box *= (kTileSide + 1) * reach + 2 + Stage::slack(a);
    }
    // A row of a window is taken two or three points at a time.
    if (windows.count[0] != 3) windows.count[0] += windows.count[0] % 2;
    return suits && box <= Stage::kRoom && (!call.output_tiles || taps_fit<Linear>());
  }

  template <int C>
  STN_DEVICE bool cover_windows(const Tiles& call) {
    const bool touches =
        cover<C>(call.gradient, call.output, windows.inverse, {windows.count[0], windows.count[1]},
                 [&](int a, float x, float y) { return windows.first(a, x, y); });
    // The points that count land within a pixel of the tile.
    const auto origin = position(call, 0, 0);
    STN_UNROLL
    for (int a = 0; a < 2; ++a)
      stage.strips[a] = {
          {matrix[a][0], matrix[a][1]}, origin[a] - centre(a), kTileReach + 1 + kRounding};
    return touches;
  }

  template <int C>
  static STN_DEVICE Plan of(const Tiles& call, int job) {
    Plan plan;
    const int number = blockIdx.x - call.output_tiles;
    const bool is_output = number < 0;
    plan.begin(call, job, is_output ? blockIdx.x : number,
               is_output ? call.across_output : call.across_input);
    plan.has_work = plan.invert(call);
    if (blockIdx.x == 0 && plan.group == 0) call.inverted[plan.item] = plan.has_work;
    plan.has_work &= is_output ? plan.cover_taps<Linear, C>(call) : plan.cover_windows<C>(call);
    return plan;
  }
};

// total += weight * *from, where a weight of zero reads nothing. A load that may not happen keeps
// what its register held, so the caller lends one.
STN_DEVICE void add_staged_unless_zero(float& total, float weight, const float* from,
                                       float& value) {
  asm volatile(
      "{ .reg .pred p; setp.neu.f32 p, %2, 0f00000000; @p ld.shared.f32 %1, [%3]; "
      "@p fma.rn.f32 %0, %2, %1, %0; }"
      : "+f"(total), "+f"(value)
      : "f"(weight), "r"(uint32_t(__cvta_generic_to_shared(from))));
}

template <int C>
STN_DEVICE void gather_tile(const Tiles& call, const Plan& plan, int channel) {
  const Stage stage = plan.stage;
  stage.fetch<C, false>(call.output, plane_of(plan.staged, call.output, channel), call.geometry);
  const auto [x, top] = as_position<float>(plan.first_pixel()).values;
  // Of the first point in each window: its pixel, and its position less the window's own pixel.
  const float* corner[P];
  PerAxis<float, 2> distance[P];
  STN_UNROLL
  for (int p = 0; p < P; ++p) {
    const float y = top + p * kTileDown;
    const auto first = generate<2>([&](int a) { return plan.windows.first(a, x, y); });
    const auto position = plan.position(call, first[0], first[1]);
    corner[p] = stage.origin() + first[1] * stage.pitch + first[0];
    distance[p] = {position[0] - x, position[1] - y};
  }
  const auto m = plan.source().input_from_output;
  const int across = plan.windows.count[0], down = plan.windows.count[1];
  float total[P][C] = {}, values[P][C] = {};
  const auto take_columns = [&]<int N>(Constant<N>, int first) {
    _Pragma("unroll 1") for (int j = 0; j < down; ++j) {
      // The same for every window, so that one addition places each point.
      const auto offset = generate<N>([&](int i) {
        return generate<2>(
            [&](int a) { return fmaf(j, m.entry[a][1], (first + i) * m.entry[a][0]); });
      });
      STN_UNROLL
      for (int k = 0; k < P * N; ++k) {
        const int p = k % P, i = k / P;
        const float weight = __saturatef(1 - fabsf(distance[p][0] + offset[i][0])) *
                             __saturatef(1 - fabsf(distance[p][1] + offset[i][1]));
        const float* value = corner[p] + (j * stage.pitch + first) + i;
        STN_UNROLL
        for (int c = 0; c < C; ++c)
          add_staged_unless_zero(total[p][c], weight, value + c * Stage::kPlane<C>, values[p][c]);
      }
    }
  };
  plan.wait(call);
  if (across == 3) {
    take_columns(Constant<3>{}, 0);
  } else {
    _Pragma("unroll 1") for (int first = 0; first < across; first += 2)
        take_columns(Constant<2>{}, first);
  }
  write_tile<C>(plan, call.gradient, call.input.size, channel, [&](int p) {
    return generate<C>([&](int c) { return Sums<float, 1>{total[p][c]}; });
  });
}

template <int C>
__global__ void __launch_bounds__(kBlock, Stage::kBlocksAtOnce)
    inverse_tiles(const __grid_constant__ Tiles call) {
  for_each_job(
      call, [&](int job) { return Plan::of<C>(call, job); },
      [&](const Plan& plan) {
        if (blockIdx.x < call.output_tiles) {
          const int block = plan.group * call.output_tiles + blockIdx.x;
          if (!plan.has_work) return call.theta_sum.keep(plan.item, block, 0);
          MatrixGradient<float, 2> of_matrix{};
          plan.in_passes<C>([&]<int N>(int channel, Constant<N>) {
            differentiate_tile<Linear, N>(call, plan, channel, of_matrix);
          });
          call.theta_sum.add<true>(plan.item, block, of_matrix);
        } else if (plan.has_work) {
          plan.in_passes<C>(
              [&]<int N>(int channel, Constant<N>) { gather_tile<N>(call, plan, channel); });
        } else {
          write_tile<C>(plan, call.gradient, call.input.size, 0,
                        [](int) { return PerAxis<Sums<float, 1>, C>{}; });
        }
      });
}

}  // namespace

Work plan_inverse_tiles(Backward& backward, Launch& launch) {
  const Sampling& sampling = backward.sampling;
  const Image &gradient = backward.grad_input, &upstream = backward.upstream;
  if (sampling.options.filter != Filter::bilinear || holds_points(sampling) ||
      !can_invert(backward) || !suits_tiles(sampling, gradient, upstream, 2.25))
    return {};
  const bool of_theta = backward.grad_coordinates.present();
  const int output_tiles = of_theta ? tiles_of(upstream) : 0;
  Tiles call{TiledWarp::of(sampling, of_theta ? backward.input : gradient, upstream,
                           output_tiles + tiles_of(gradient)),
             View<int, 2>::of(gradient), output_tiles, Divisor::of(tiles_along(gradient, 0)),
             launch.scratch.take<bool>(gradient.batch)};
  call.lookahead.add(upstream, call.jobs);
  if (of_theta && reads_most_of(sampling, gradient, upstream))
    call.lookahead.add(backward.input, call.jobs);
  const Walked walked{call.inverted, false, int64_t(output_tiles) * call.groups.value};
  const Work leftovers = plan_leftovers(backward, walked, call.theta_sum, launch);
  backward.grad_coordinates = {};
  return [=, &launch] {
    visit_constant<1, 3, 4>(plain_run(gradient), [&]<int C>(Constant<C>) {
      enqueue_tiles(inverse_tiles<C>, launch, call);
    });
    leftovers();
  };
}

}  // namespace stnkit

// The forward pass and theta's gradient for a cubic 2D affine warp, from shared memory. The rules
// of a cubic stencil act on its taps, so the stage holds the padded image and no point needs masks.
#include "cuda/affine_tiles.cuh"
#include "cuda/backward.cuh"
#include "cuda/forward.cuh"
#include "cuda/theta_sum.cuh"

namespace stnkit {
namespace {

struct Gradient : TiledWarp {
  ThetaSum<float, 2> theta_sum;
};

struct Plan : Tile {
  bool is_staged;

  template <int C>
  static STN_DEVICE Plan of(const TiledWarp& call, int job) {
    Plan plan;
    plan.begin(call, job, blockIdx.x, call.across_output);
    plan.is_staged = plan.is_near(call) && plan.taps_fit<Cubic>();
    plan.cover_taps<Cubic, C>(call);
    return plan;
  }
};

// For a box that is too large. Calls visit(pixel, its place, stencil, taps, read) for each of the
// thread's points in each channel.
template <int C, class Visit>
STN_DEVICE void for_each_unstaged(const TiledWarp& call, const Tile& tile, Visit visit) {
  const auto geometry = plain_geometry<false>(call.geometry);
  auto pixel = tile.first_pixel();
  const int end =
      pixel[0] < call.output.size[0] ? min(tile.corner[1] + kTileSide, call.output.size[1]) : 0;
  _Pragma("unroll 1") for (; pixel[1] < end; pixel[1] += kTileDown) {
    const Stencil<Cubic, float, 2> stencil(geometry, tile.position(call, pixel[0], pixel[1]));
    const auto taps = taps_anywhere(stencil, call.input.stride, 0);
    _Pragma("unroll 1") for (int c = 0; c < C; ++c) {
      visit(as_position<float>(pixel),
            plane_of(tile.own, call.output, c).displaced_by(call.output.offset(pixel)), stencil,
            taps, plane_reader(plane_of(tile.staged, call.input, c), 0));
    }
  }
}

template <int C>
__global__ void __launch_bounds__(kBlock, Stage::kBlocksAtOnce)
    cubic_gather(const __grid_constant__ TiledWarp call) {
  for_each_job(
      call, [&](int job) { return Plan::of<C>(call, job); },
      [&](const Plan& plan) {
        if (!plan.is_staged) {
          return for_each_unstaged<C>(
              call, plan, [](auto, auto place, const auto& stencil, const auto& taps, auto read) {
                place.write(int64_t(0), values_of_channels<1, true>(stencil, taps, read)[0]);
              });
        }
        plan.in_passes<C>([&]<int N>(int channel, Constant<N>) {
          const Stage stage = plan.stage;
          stage.fetch<N, true>(call.input, plane_of(plan.staged, call.input, channel),
                               call.geometry);
          plan.wait(call);
          write_tile<N>(plan, call.output, call.output.size, channel, [&](int p) {
            return with_staged_taps<Cubic, N>(
                call, plan, stage, p, [](auto, const auto& stencil, const auto& taps, auto read) {
                  return values_of_channels<N, true>(stencil, taps, read);
                });
          });
        });
      });
}

template <int C>
__global__ void __launch_bounds__(kBlock, Stage::kBlocksAtOnce)
    cubic_gradient(const __grid_constant__ Gradient call) {
  for_each_job(
      call, [&](int job) { return Plan::of<C>(call, job); },
      [&](const Plan& plan) {
        MatrixGradient<float, 2> of_matrix{};
        if (plan.is_staged) {
          plan.in_passes<C>([&]<int N>(int channel, Constant<N>) {
            differentiate_tile<Cubic, N>(call, plan, channel, of_matrix);
          });
        } else {
          for_each_unstaged<C>(
              call, plan,
              [&](auto pixel, auto place, const auto& stencil, const auto& taps, auto read) {
                const PerAxis<float, 1> amount{place.template read<float>(int64_t(0)).lane[0]};
                plan.source().pull_back(call.geometry, pixel,
                                        slopes_over_channels(stencil, taps, amount, read),
                                        of_matrix);
              });
        }
        call.theta_sum.add<true>(plan.item, plan.group * call.tiles + blockIdx.x, of_matrix);
      });
}

TiledWarp arguments(const Sampling& sampling, const Image& input, const Image& output) {
  auto call = TiledWarp::of(sampling, input, output, tiles_of(output));
  if (reads_most_of(sampling, input, output)) call.lookahead.add(input, call.jobs);
  return call;
}

}  // namespace

bool suits_cubic_tiles(const Sampling& sampling, const Image& input, const Image& output) {
  return sampling.options.filter == Filter::bicubic && suits_tiles(sampling, input, output, 1.6);
}

bool try_cubic_tiles(const Sampling& sampling, const Image& input, const Image& output,
                     const Launch& launch) {
  if (!suits_cubic_tiles(sampling, input, output)) return false;
  visit_constant<1, 3, 4>(plain_run(input), [&]<int C>(Constant<C>) {
    enqueue_tiles(cubic_gather<C>, launch, arguments(sampling, input, output));
  });
  return true;
}

Work plan_cubic_gradient(const Backward& backward, Launch& launch) {
  const Image &input = backward.input, &upstream = backward.upstream;
  if (!suits_cubic_tiles(backward.sampling, input, upstream)) return {};
  Gradient call{arguments(backward.sampling, input, upstream)};
  call.lookahead.add(upstream, call.jobs);
  call.theta_sum =
      ThetaSum<float, 2>::of(backward.grad_coordinates.theta, call.geometry, upstream.batch,
                             call.tiles * call.groups.value, launch.scratch);
  return [=, &launch] {
    visit_constant<1, 3, 4>(plain_run(input), [&]<int C>(Constant<C>) {
      enqueue_tiles(cubic_gradient<C>, launch, call);
    });
    call.theta_sum.finish(upstream.batch, launch);
  };
}

}  // namespace stnkit

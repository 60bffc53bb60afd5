// The coordinates' gradient, from the products that the sorted scatter makes on its way.
#include "cuda/cells.cuh"
#include "cuda/coordinate_sink.cuh"
#include "cuda/window.cuh"

namespace stnkit {
namespace {

template <int D>
struct Slopes {
  Tiling tiling;
  Points<float, D> points;
  CoordinateSink<float, D> sink;
  const float* dots;
  int64_t groups, group_stride;
};

template <class Kernel, int D>
__global__ void __launch_bounds__(kBlock) slopes_kernel(const __grid_constant__ Slopes<D> call) {
  constexpr int K = Kernel::taps;
  const Tiling& tiling = call.tiling;
  const auto& geometry = call.points.geometry;
  const auto locator = Locator<float, D>::of_block(call.points, tiling.item());
  auto next = tiling.first_pixel<int, D>();
  const Steps<int, D, 1> at(tiling, next);
  const auto stencil = locator.template stencils<Kernel>(at.pixel)[0];
  const Window window(geometry, stencil);

  // The taps, as slots of the window.
  typename Stencil<Kernel, float, D>::Offsets slots;
  int64_t point = tiling.item();
  STN_UNROLL
  for (int a = D - 1; a >= 0; --a) {
    point = point * tiling.size[a] + at.pixel[0][a];
    STN_UNROLL
    for (int k = 0; k < K; ++k) {
      const int place = window.place_of(a, stencil.axis[a].index[k], geometry.boundary[a]);
      slots.along[a][k] = stencil.axis[a].inside[k] ? place << a * (K / 2) : -kOffsetLimit<int>;
    }
  }
  PerAxis<float, D> by_position{};
  const float* dots = call.dots + point * kTaps<Kernel, D>;
  _Pragma("unroll 2") for (int64_t group = 0; group < call.groups;
                           ++group, dots += call.group_stride) {
    const auto slope =
        stencil.slopes(slots, [&](int slot) { return slot >= 0 ? __ldg(dots + slot) : 0; });
    STN_UNROLL
    for (int a = 0; a < D; ++a) by_position[a] += slope[a];
  }
  MatrixGradient<float, D> of_matrix{};
  if (at.live[0]) call.sink.take(locator, at.pixel[0], by_position, of_matrix);
  if (call.points.from_matrix())
    call.sink.theta_sum.add(locator.item, tiling.block_in_item(), of_matrix);
}

}  // namespace

Work plan_slopes(const Backward& backward, const float* dots, int64_t groups, Launch& launch) {
  const Image& upstream = backward.upstream;
  Work work;
  visit_stencil(backward.sampling, [&]<class Kernel, int D>(Kernel, Constant<D>) {
    if constexpr (has_slopes_kernel(kTaps<Kernel, D>)) {
      Slopes<D> call{Tiling::of(upstream, {}),
                     Points<float, D>::of(backward.sampling, backward.input, upstream),
                     {},
                     dots,
                     groups,
                     upstream.batch * upstream.pixels() * kTaps<Kernel, D>};
      call.sink =
          CoordinateSink<float, D>::of(backward.grad_coordinates, call.points, upstream.batch,
                                       call.tiling.blocks_per_item(), launch.scratch);
      work = [=, &launch] {
        enqueue_tiled(slopes_kernel<Kernel, D>, launch, call);
        call.sink.finish(call.tiling.items, launch);
      };
    }
  });
  return work;
}

}  // namespace stnkit

// Where the general kernels send each point's gradient by its position: into the grid's gradient,
// or into a sum for the matrix's.
#pragma once

#include "cuda/theta_sum.cuh"

namespace stnkit {

template <class Real, int D>
struct CoordinateSink {
  using Index = IntegerOf<Real>;

  View<Index, D> grid;
  ThetaSum<Real, D> theta_sum;

  static CoordinateSink of(const Coordinates& gradient, const Points<Real, D>& points,
                           const Tiling& tiling, Scratch& scratch) {
    CoordinateSink sink{View<Index, D>::of(gradient.grid)};
    if (gradient.theta.data) {
      sink.theta_sum = ThetaSum<Real, D>::of(gradient.theta, points.geometry, tiling.items,
                                             tiling.blocks_per_item(), scratch);
    }
    return sink;
  }

  // The whole warp calls this together. The lanes of a pixel each bring their share.
  STN_DEVICE void take(const Tiling& tiling, const Locator<Real, D>& locator,
                       const PerAxis<Index, D>& pixel, bool live,
                       const PerAxis<Real, D>& by_position,
                       MatrixGradient<Real, D>& of_matrix) const {
    const Geometry<Real, D>& geometry = locator.points.geometry;
    if (locator.points.from_matrix()) {
      if (!live) return;
      return locator.matrices.source.pull_back(geometry, as_position<Real>(pixel), by_position,
                                               of_matrix);
    }
    auto gradient = grid_gradient(geometry, by_position);
    STN_UNROLL
    for (int a = 0; a < D; ++a) gradient[a] = sum_over_lanes(gradient[a], tiling.lanes);
    if (!live || tiling.lane() != 0) return;
    with_pixels<Real>(grid.data, grid.dtype, [&](auto data) {
      const auto point = data + (locator.item * grid.batch_stride + grid.offset(pixel));
      STN_UNROLL
      for (int a = 0; a < D; ++a) point.write(int64_t(a), Sums<Real, 1>{gradient[a]});
    });
  }

  // The whole block calls this after its last point.
  template <bool kStacked>
  STN_DEVICE void close(const Tiling& tiling, const Locator<Real, D>& locator,
                        const MatrixGradient<Real, D>& of_matrix) const {
    if (!locator.points.from_matrix()) return;
    if constexpr (kStacked) {
      theta_sum.add_in_warp(locator.item, 1 << tiling.item_bits, of_matrix);
    } else {
      theta_sum.add(locator.item, tiling.block_in_item(), of_matrix);
    }
  }

  void finish(int64_t items, const Launch& launch) const {
    if (theta_sum.gradient.data) theta_sum.finish(items, launch);
  }
};

}  // namespace stnkit

// Where a point's gradient by its position goes: into the grid's gradient, or into a sum for the
// matrix's.
#pragma once

#include "cuda/theta_sum.cuh"

namespace stnkit {

template <class Real, int D>
struct CoordinateSink {
  using Index = IntegerOf<Real>;

  View<Index, D> grid;
  bool is_packed;
  ThetaSum<Real, D> theta_sum;

  static CoordinateSink of(const Coordinates& gradient, const Points<Real, D>& points,
                           int64_t items, int64_t blocks_per_item, Scratch& scratch) {
    CoordinateSink sink{View<Index, D>::of(gradient.grid),
                        has_packed_points<Real, D>(gradient.grid)};
    if (gradient.theta.data) {
      sink.theta_sum =
          ThetaSum<Real, D>::of(gradient.theta, points.geometry, items, blocks_per_item, scratch);
    }
    return sink;
  }

  STN_DEVICE void take(const Locator<Real, D>& locator, const PerAxis<Index, D>& pixel,
                       const PerAxis<Real, D>& by_position,
                       MatrixGradient<Real, D>& of_matrix) const {
    const Geometry<Real, D>& geometry = locator.points.geometry;
    if (locator.points.from_matrix()) {
      return locator.matrices.source.pull_back(geometry, as_position<Real>(pixel), by_position,
                                               of_matrix);
    }
    const auto gradient = grid_gradient(geometry, by_position);
    const int64_t at = locator.item * grid.batch_stride + grid.offset(pixel);
    if (is_packed) {
      *reinterpret_cast<PackedPoint<Real, D>*>(static_cast<Real*>(grid.data) + at) = {gradient};
      return;
    }
    with_pixels<Real>(grid.data, grid.dtype, [&](auto data) {
      STN_UNROLL
      for (int a = 0; a < D; ++a) data.write(at + a, Sums<Real, 1>{gradient[a]});
    });
  }

  void finish(int64_t items, const Launch& launch) const {
    if (theta_sum.gradient.data) theta_sum.finish(items, launch);
  }
};

}  // namespace stnkit

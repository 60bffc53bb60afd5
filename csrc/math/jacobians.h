// The Jacobian of each coordinate source at an output pixel, and the way back for its gradient.
// Entry (a, b) is input pixels along axis a per output pixel along axis b.
#pragma once

#include "math/footprint.h"
#include "math/sources.h"

namespace stnkit {

// What one point sends back to its source.
template <class Real, int D>
struct PointGradient {
  PerAxis<Real, D> by_position;
  Square<Real, D> by_jacobian;
};

template <class Real, int D>
struct MatrixJacobian {
  using Scalar = typename Lanes<Real>::Scalar;

  Square<Real, D> value;  // not finite beyond the horizon
  PerAxis<Real, D> point, mapped;
  Real divisor;

  static STN_INLINE MatrixJacobian of(const Geometry<Scalar, D>& geometry,
                                      const Matrix<Scalar, D>& matrix,
                                      const PerAxis<Real, D>& output_px) {
    MatrixJacobian j{};
    j.point = per_axis<D>([&](int b) { return output_px[b] - geometry.output[b].shift; });
    j.value = square_of<D>([&](int a, int b) { return broadcast<Real>(matrix.entry[a][b]); });
    if (!matrix.projective) return j;
    j.mapped = matrix.apply(j.point);
    j.divisor = broadcast<Real>(matrix.entry[D][D]);
    STN_UNROLL
    for (int b = D - 1; b >= 0; --b) j.divisor += matrix.entry[D][b] * j.point[b];
    j.value = square_of<D>([&](int a, int b) {
      return (j.value[a][b] - j.mapped[a] * matrix.entry[D][b]) / j.divisor;
    });
    return j;
  }

  STN_INLINE void pull_back(const Matrix<Scalar, D>& matrix, PointGradient<Real, D> gradient,
                            MatrixGradient<Real, D>& sum) const {
    Real by_divisor{};
    STN_UNROLL
    for (int a = 0; a < D; ++a) {
      STN_UNROLL
      for (int b = 0; b < D; ++b) {
        Real amount = gradient.by_jacobian[a][b];
        if (matrix.projective) {
          // A point with no gradient may be infinitely far, and zero times that is not zero.
          const auto counts = amount != 0;
          amount = counts ? amount / divisor : Real{};
          sum.entry[D][b] -= counts ? amount * mapped[a] : Real{};
          gradient.by_position[a] -= counts ? amount * matrix.entry[D][b] : Real{};
          by_divisor -= counts ? amount * value[a][b] : Real{};
        }
        sum.entry[a][b] += amount;
      }
    }
    STN_UNROLL
    for (int b = 0; b < D; ++b) sum.entry[D][b] += by_divisor * point[b];
    sum.entry[D][D] += by_divisor;
    matrix.pull_back(point, gradient.by_position, sum);
  }
};

// A point's gradient by the coordinates of itself and its neighbours in a grid.
template <class Real, int D>
struct GridShares {
  PerAxis<Real, D> own;
  Square<Real, D> to_before, to_after;  // a row for each output axis
};

// Along each output axis this blends the steps to the two neighbours. Where they are alike that is
// the central difference. Where one is far longer it is the other, so a seam or an occlusion in
// the grid blurs nothing (van Albada's limiter, with the weights squared).
template <class Real, int D>
struct GridJacobian {
  using Scalar = typename Lanes<Real>::Scalar;

  Square<Real, D> back, ahead;  // a row for each output axis, in pixels; zero if there is none
  PerAxis<Real, D> share;       // of the step ahead

  // neighbour(b, side) gives the coordinates one output pixel along axis b, to side -1 or 1, or
  // NaN past the grid's end.
  template <class Neighbour>
  static STN_INLINE GridJacobian of(const Geometry<Scalar, D>& geometry,
                                    const PerAxis<Real, D>& coordinate, Neighbour neighbour) {
    GridJacobian j;
    STN_UNROLL
    for (int b = 0; b < D; ++b) {
      const auto take_step = [&](int side, PerAxis<Real, D>& step) {
        const PerAxis<Real, D> other = neighbour(b, side);
        step = per_axis<D>([&](int a) {
          const Scalar own_move = a == b && geometry.source == Source::displacement;
          return (other[a] - coordinate[a]) * (side * geometry.input[a].scale) + own_move;
        });
        const auto usable = dot(step, step) < Scalar(kSteepest * kSteepest);
        step = per_axis<D>([&](int a) { return usable ? step[a] : Real{}; });
        return usable;
      };
      const auto has_back = take_step(-1, j.back[b]), has_ahead = take_step(1, j.ahead[b]);
      const Real ratio = bulk(j.ahead[b]) / bulk(j.back[b]);
      const Real blend = has_back ? 1 / (1 + ratio * ratio) : broadcast<Real>(Scalar(1));
      j.share[b] = has_ahead ? blend : Real{};
    }
    return j;
  }

  STN_INLINE Square<Real, D> value() const {
    return square_of<D>(
        [&](int a, int b) { return (1 - share[b]) * back[b][a] + share[b] * ahead[b][a]; });
  }

  STN_INLINE GridShares<Real, D> pull_back(const Geometry<Scalar, D>& geometry,
                                           const PointGradient<Real, D>& gradient) const {
    GridShares<Real, D> shares{grid_gradient(geometry, gradient.by_position)};
    const Square<Real, D> by_column = transposed(gradient.by_jacobian);
    STN_UNROLL
    for (int b = 0; b < D; ++b) {
      const Real by_share = dot(by_column[b], ahead[b]) - dot(by_column[b], back[b]);
      const Real shift = 4 * share[b] * (1 - share[b]) * by_share;
      const Real by_back = shift / bulk(back[b]), by_ahead = -shift / bulk(ahead[b]);
      STN_UNROLL
      for (int a = 0; a < D; ++a) {
        const Scalar scale = geometry.input[a].scale;
        shares.to_before[b][a] = -scale * ((1 - share[b]) * by_column[b][a] + by_back * back[b][a]);
        shares.to_after[b][a] = scale * (share[b] * by_column[b][a] + by_ahead * ahead[b][a]);
        shares.own[a] -= shares.to_before[b][a] + shares.to_after[b][a];
      }
    }
    return shares;
  }

 private:
  static STN_INLINE Real bulk(const PerAxis<Real, D>& step) { return 1 + dot(step, step); }
};

// The gradient of the grid at `point`, which counts through a whole batch of grids of this size.
template <class Scalar, int D>
STN_INLINE PerAxis<Scalar, D> collect_shares(const GridShares<Scalar, D>* shares, int64_t point,
                                             const int64_t* size) {
  PerAxis<Scalar, D> total = shares[point].own;
  int64_t stride = 1;
  STN_UNROLL
  for (int b = 0; b < D; stride *= size[b++]) {
    const int64_t at = point / stride % size[b];
    STN_UNROLL
    for (int a = 0; a < D; ++a) {
      if (at > 0) total[a] += shares[point - stride].to_after[b][a];
      if (at + 1 < size[b]) total[a] += shares[point + stride].to_before[b][a];
    }
  }
  return total;
}

}  // namespace stnkit

// An affine or projective map of D axes, with its gradient.
#pragma once

#include "math/lanes.h"

namespace stnkit {

// The gradient of a Matrix, or a running sum of it.
template <class Real, int D>
struct MatrixGradient {
  Real entry[D + 1][D + 1];
};

template <class Scalar, int D>
struct Matrix {
  Scalar entry[D + 1][D + 1];  // the last row is unused unless projective
  bool projective;

  // read(row, column) gives an entry of theta.
  template <class Read>
  static STN_INLINE Matrix load(bool projective, Read read) {
    Matrix matrix{};
    matrix.projective = projective;
    STN_UNROLL
    for (int row = 0; row <= D; ++row) {
      if (row == D && !projective) break;
      STN_UNROLL
      for (int column = 0; column <= D; ++column) matrix.entry[row][column] = read(row, column);
    }
    return matrix;
  }

  STN_INLINE Matrix scaled(const Scalar (&factor)[D + 1][D + 1]) const {
    return load(projective,
                [&](int row, int column) { return entry[row][column] * factor[row][column]; });
  }

  // `point` is measured from the output's centre. A point beyond the horizon goes to infinity,
  // on the side towards which it was heading.
  template <class Real>
  STN_INLINE PerAxis<Real, D> apply(const PerAxis<Real, D>& point) const {
    PerAxis<Real, D> mapped;
    STN_UNROLL
    for (int a = 0; a < D; ++a) mapped[a] = row_times(a, point);
    if (projective) {
      const Real divisor = row_times(D, point), far = broadcast<Real>(Scalar(INFINITY));
      const auto beyond = is_beyond_horizon(divisor);
      STN_UNROLL
      for (int a = 0; a < D; ++a) {
        const Real heading = mapped[a] * facing();
        mapped[a] = beyond && heading == heading ? (heading < 0 ? -far : far) : mapped[a] / divisor;
      }
    }
    return mapped;
  }

  // Adds to `sum` the gradient that `upstream`, the gradient of apply(point), sends back.
  template <class Real>
  STN_INLINE void pull_back(const PerAxis<Real, D>& point, PerAxis<Real, D> upstream,
                            MatrixGradient<Real, D>& sum) const {
    if (projective) {
      const Real divisor = row_times(D, point);
      const auto visible = !is_beyond_horizon(divisor) && divisor == divisor;
      Real by_divisor{};
      STN_UNROLL
      for (int a = 0; a < D; ++a) {
        // A point with no gradient may be infinitely far, and zero times that is not zero.
        const auto counts = visible && upstream[a] != 0;
        upstream[a] = counts ? upstream[a] / divisor : Real{};
        by_divisor -= counts ? upstream[a] * (row_times(a, point) / divisor) : Real{};
      }
      add_to_row(sum.entry[D], by_divisor, point);
    }
    STN_UNROLL
    for (int a = 0; a < D; ++a) add_to_row(sum.entry[a], upstream[a], point);
  }

 private:
  // x comes last, so that a loop along x can keep the rest.
  template <class Real>
  STN_INLINE Real row_times(int row, const PerAxis<Real, D>& point) const {
    Real total = broadcast<Real>(entry[row][D]);
    STN_UNROLL
    for (int a = D - 1; a >= 0; --a) {
#ifdef __CUDA_ARCH__
      // Kernels share out points by position, so the compiler must not choose how each one rounds.
      total = fma(entry[row][a], point[a], total);
#else
      total += entry[row][a] * point[a];
#endif
    }
    return total;
  }

  template <class Real>
  static STN_INLINE void add_to_row(Real (&row)[D + 1], Real amount,
                                    const PerAxis<Real, D>& point) {
    STN_UNROLL
    for (int a = 0; a < D; ++a) row[a] += amount * point[a];
    row[D] += amount;
  }

  // The sign of the divisor at the output's centre.
  STN_INLINE Scalar facing() const { return Scalar((entry[D][D] > 0) - (entry[D][D] < 0)); }

  template <class Real>
  STN_INLINE auto is_beyond_horizon(Real divisor) const {
    return divisor * facing() <= 0;
  }
};

}  // namespace stnkit

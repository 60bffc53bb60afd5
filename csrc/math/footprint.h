// The part of the input that one output pixel covers, and its gradient.
//
// With J the map's Jacobian, in input pixels per output pixel, the filter is stretched by the
// symmetric root of J J', whose eigenvalues are first held between 1 and kWidest. The root drops
// J's rotation, so a map that shrinks nothing leaves the filter exactly as it is.
#pragma once

#include "math/lanes.h"

namespace stnkit {

// The room above 16 keeps a rounded 16x shrink off the kink.
inline constexpr double kWidest = 16 + 1.0 / 64;
// Twice as far on, the filter begins to skip pixels. From there it narrows at this rate to half its
// width, which pays for the scattered reads of a diverged map or a random grid.
inline constexpr double kNarrowing = 0.25, kFarWidth = 8;
// A stretch this near 1 counts as none: float32 grids of rotations are no more exact than that.
inline constexpr double kSlack = 1.0 / 1024;
// A map this steep has diverged. It gets no footprint, and so no square can overflow.
inline constexpr double kSteepest = 1e8;

template <class Real, int D>
using Square = PerAxis<PerAxis<Real, D>, D>;

// The CPU back end specialises this for its vectors.
template <class Real>
struct SquareRoot {
  static STN_INLINE Real of(Real x) { return std::sqrt(x); }
};

template <class Real, int D>
STN_INLINE Real dot(const PerAxis<Real, D>& a, const PerAxis<Real, D>& b) {
  Real total = a[0] * b[0];
  STN_UNROLL
  for (int i = 1; i < D; ++i) total += a[i] * b[i];
  return total;
}

// {value_of(0), ..., value_of(D - 1)}.
template <int D, class ValueOf>
STN_INLINE auto per_axis(ValueOf value_of) {
  PerAxis<decltype(value_of(0)), D> values;
  STN_UNROLL
  for (int a = 0; a < D; ++a) values[a] = value_of(a);
  return values;
}

template <int D, class ValueOf>
STN_INLINE auto square_of(ValueOf value_of) {
  return per_axis<D>([&](int i) { return per_axis<D>([&](int j) { return value_of(i, j); }); });
}

template <class Real, int D>
STN_INLINE Square<Real, D> transposed(const Square<Real, D>& a) {
  return square_of<D>([&](int i, int j) { return a[j][i]; });
}

template <class Real, int D>
STN_INLINE Square<Real, D> product(const Square<Real, D>& a, const Square<Real, D>& b) {
  const Square<Real, D> columns = transposed(b);
  return square_of<D>([&](int i, int j) { return dot(a[i], columns[j]); });
}

template <class Real, int D>
struct Footprint {
  using L = Lanes<Real>;
  using Scalar = typename L::Scalar;
  using Mask = typename L::Mask;

  Square<Real, D> directions;  // the principal ones in the input, a unit vector to a row
  Square<Real, D> turned;      // directions times J, whose rows are orthogonal
  PerAxis<Real, D> stretch;    // the lengths of those rows: J's singular values
  PerAxis<Real, D> width;      // what the filter is widened by in each direction

  // `jacobian` has a row for each input axis.
  static STN_INLINE Footprint of(const Square<Real, D>& jacobian) {
    Mask sane = !Mask{};
    STN_UNROLL
    for (int a = 0; a < D; ++a) {
      sane = sane && dot(jacobian[a], jacobian[a]) < Scalar(kSteepest * kSteepest);
    }
    Footprint f;
    f.directions = square_of<D>([](int i, int j) { return broadcast<Real>(Scalar(i == j)); });
    f.turned = square_of<D>([&](int i, int j) { return sane ? jacobian[i][j] : Real{}; });
    // One-sided Jacobi, which unlike a closed form stays exact where stretches are equal.
    if constexpr (D == 2) f.orthogonalise(0, 1);
    if constexpr (D == 3) {
      for (int sweep = sizeof(Scalar) == 4 ? 4 : 6; sweep > 0; --sweep) {
        f.orthogonalise(0, 1), f.orthogonalise(0, 2), f.orthogonalise(1, 2);
      }
    }
    STN_UNROLL
    for (int k = 0; k < D; ++k) {
      const Real stretch = f.stretch[k] = SquareRoot<Real>::of(dot(f.turned[k], f.turned[k]));
      // Past the slack the width catches up at twice the rate, so it never jumps.
      const Real catching_up = 2 * stretch - Scalar(1 + 2 * kSlack);
      const Real narrowing = Scalar(3 * kFarWidth) - Scalar(kNarrowing) * stretch;
      f.width[k] = smaller(clamp(smaller(stretch, catching_up), Scalar(1), Scalar(kWidest)),
                           larger(narrowing, broadcast<Real>(Scalar(kFarWidth))));
    }
    return f;
  }

  STN_INLINE Mask shrinks() const {
    Mask any{};
    STN_UNROLL
    for (int k = 0; k < D; ++k) any = any || width[k] > 1;
    return any;
  }

  // From the filter's own units to input pixels, and back. Both are symmetric.
  STN_INLINE Square<Real, D> to_pixels() const { return with_eigenvalues(width); }
  STN_INLINE Square<Real, D> to_filter() const {
    return with_eigenvalues(per_axis<D>([&](int k) { return 1 / width[k]; }));
  }

  // The gradient of J from that of to_filter(). Divided differences (Daleckii and Krein) stand in
  // for the derivatives of the directions, which are infinite where stretches are equal.
  STN_INLINE Square<Real, D> pull_back(const Square<Real, D>& upstream) const {
    const auto own = product(product(directions, upstream), transposed(directions));
    const auto by_square = square_of<D>([&](int i, int j) {
      const Real rate =
          stretch[i] == stretch[j] ? slope(i) : (width[i] - width[j]) / (stretch[i] - stretch[j]);
      const Real scale = width[i] * width[j] * (stretch[i] + stretch[j]);
      return rate != 0 ? -rate * (own[i][j] + own[j][i]) / scale : Real{};
    });
    return product(transposed(directions), product(by_square, turned));
  }

 private:
  STN_INLINE void orthogonalise(int i, int j) {
    const Real gap = dot(turned[j], turned[j]) - dot(turned[i], turned[i]);
    const Real overlap = 2 * dot(turned[i], turned[j]);
    // The last term bounds the tangent where the squares underflow.
    const Real run =
        L::abs(gap) + SquareRoot<Real>::of(gap * gap + overlap * overlap) + Scalar(1e-18);
    const Real tangent = (gap < 0 ? -overlap : overlap) / run;
    const Real cosine = 1 / SquareRoot<Real>::of(1 + tangent * tangent), sine = cosine * tangent;
    const auto turn = [&](Real& first, Real& second) {
      const Real before = first;
      first = cosine * before - sine * second;
      second = sine * before + cosine * second;
    };
    STN_UNROLL
    for (int a = 0; a < D; ++a) {
      turn(turned[i][a], turned[j][a]);
      turn(directions[i][a], directions[j][a]);
    }
  }

  // Of a width by its stretch.
  STN_INLINE Real slope(int k) const {
    const Real one = broadcast<Real>(Scalar(1));
    const Mask far = stretch[k] > Scalar(kWidest);
    const Real rate = far ? -Scalar(kNarrowing) * one : width[k] < stretch[k] ? one + one : one;
    return width[k] > (far ? Scalar(kFarWidth) * one : one) && width[k] < Scalar(kWidest) ? rate
                                                                                          : Real{};
  }

  // Built on the first eigenvalue, so that equal ones give exactly a multiple of the identity.
  STN_INLINE Square<Real, D> with_eigenvalues(const PerAxis<Real, D>& values) const {
    return square_of<D>([&](int i, int j) {
      Real total = i == j ? values[0] : Real{};
      STN_UNROLL
      for (int k = 1; k < D; ++k) {
        total += (values[k] - values[0]) * (directions[k][i] * directions[k][j]);
      }
      return total;
    });
  }
};

}  // namespace stnkit

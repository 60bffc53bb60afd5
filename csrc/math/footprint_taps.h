// The taps of an antialiased point: the box of pixels around its footprint, their weights, and the
// gradient of their weighted mean.
//
// A tap at distance d weighs the product of profile(u[k]), where u = to_filter d. Padding acts on
// each tap, and the result is divided by the weight of all taps, inside the image or not.
#pragma once

#include "math/jacobians.h"

namespace stnkit {

struct TentProfile {
  STN_INLINE int radius() const { return 1; }

  template <class Real>
  STN_INLINE Real value(Real u) const {
#ifdef __CUDA_ARCH__
    // One instruction, but one that the compiler cannot fold.
    if constexpr (sizeof(Real) == 4) return __saturatef(1 - fabsf(u));
#endif
    return larger(1 - Lanes<Real>::abs(u), Real{});
  }

  // Within the radius. At 0 it makes a position's gradient the right-hand difference.
  template <class Real>
  STN_INLINE Real slope(Real u) const {
    const Real one = 1 - Real{};
    return u > 0 ? -one : one;
  }
};

struct CubicProfile {
  STN_INLINE int radius() const { return 2; }

  template <class Real>
  STN_INLINE Real value(Real u) const {
    const Real distance = Lanes<Real>::abs(u);
    return distance < 2 ? piece(distance, 0) : Real{};
  }

  template <class Real>
  STN_INLINE Real slope(Real u) const {
    const Real outwards = piece(Lanes<Real>::abs(u), 1);
    return u > 0 ? outwards : -outwards;
  }

 private:
  template <class Real>
  static STN_INLINE Real piece(Real distance, int order) {
    const typename Lanes<Real>::Scalar a = kAntialiasCubic;
    return distance < 1 ? cubic_centre(distance, order, a) : cubic_lobe(distance - 1, order, a);
  }
};

// Either of them, for kernels that are compiled once.
struct AnyProfile {
  bool cubic;

  STN_INLINE int radius() const { return 1 + cubic; }

  template <class Real>
  STN_INLINE Real value(Real u) const {
    return cubic ? CubicProfile{}.value(u) : TentProfile{}.value(u);
  }
  template <class Real>
  STN_INLINE Real slope(Real u) const {
    return cubic ? CubicProfile{}.slope(u) : TentProfile{}.slope(u);
  }
};

template <class Profile, class Real, int D>
STN_INLINE Real tap_weight(Profile profile, const PerAxis<Real, D>& u) {
  Real weight = profile.value(u[0]);
  STN_UNROLL
  for (int k = 1; k < D; ++k) weight *= profile.value(u[k]);
  return weight;
}

// No box reaches this many pixels from its point: it is over 2 * kWidest * sqrt(3).
inline constexpr int kBoxReach = 64;
// A distance at which a tap has neither weight nor slope.
inline constexpr int kNoTap = 1024;

// The pixel that a tap reads, or a negative number. `tap` is a whole number.
template <class Real, class Scalar>
STN_INLINE auto padded_tap(const Boundary<Scalar>& boundary, Real tap) {
  using L = Lanes<Real>;
  if (boundary.is_periodic()) return boundary.fold(L::to_integer(boundary.wrap(tap)));
  const auto index = clamp(L::to_integer(tap), boundary.least, boundary.most);
  return boundary.contains(index) ? index : broadcast<typename L::Integer>(boundary.kOutside);
}

template <class Real, int D>
struct TapBox {
  Square<Real, D> to_filter;
  PerAxis<Real, D> first;  // the first tap, before padding
  PerAxis<Real, D> start;  // its distance from the point
  PerAxis<Real, D> count;  // zero on every axis if the point gives `fill` or is undefined

  // Whether, to within rounding, a tap's weight is a product of one factor for each image axis.
  // Any uniform zoom gives that, however it is turned.
  STN_INLINE bool is_separable() const {
    bool all = true;
    STN_UNROLL
    for (int k = 0; k < D; ++k) {
      STN_UNROLL
      for (int a = 0; a < k; ++a) {
        const Real rounding = 4 * std::numeric_limits<Real>::epsilon();
        all &= std::fabs(to_filter[k][a]) <= rounding * smaller(to_filter[k][k], to_filter[a][a]);
      }
    }
    return all;
  }

  // x comes last, so that a loop along x can keep the rest.
  STN_INLINE PerAxis<Real, D> in_filter(const PerAxis<Real, D>& distance) const {
    return per_axis<D>([&](int k) {
      Real u = to_filter[k][D - 1] * distance[D - 1];
      STN_UNROLL
      for (int a = D - 2; a >= 0; --a) u += to_filter[k][a] * distance[a];
      return u;
    });
  }
};

// The gradient of a point's result by the two things that its weights depend on.
template <class Real, int D>
struct BoxGradient {
  PerAxis<Real, D> by_position;
  Square<Real, D> by_to_filter;
};

template <class Real, int D>
struct FilteredPoint {
  using L = Lanes<Real>;
  using Scalar = typename L::Scalar;
  using Mask = typename L::Mask;

  Footprint<Real, D> footprint;
  TapBox<Real, D> box;
  PerAxis<Real, D> direction;  // the derivative of the box's position by the point's
  Mask undefined;              // the position is NaN, or as good as NaN
  Mask flat;                   // nothing near the point changes its result

  // `for_slopes` asks for the plain bilinear filter's choices at kinks, where nothing shrinks.
  static STN_INLINE FilteredPoint of(const Geometry<Scalar, D>& geometry,
                                     const PerAxis<Real, D>& position_px,
                                     const Footprint<Real, D>& footprint, int radius,
                                     bool for_slopes) {
    FilteredPoint point{footprint, {footprint.to_filter()}};
    TapBox<Real, D>& box = point.box;
    const Square<Real, D> to_pixels = footprint.to_pixels();
    const Mask plain = for_slopes && radius == 1 ? !footprint.shrinks() : Mask{};
    bool has_fill = false;
    STN_UNROLL
    for (int a = 0; a < D; ++a) has_fill |= geometry.boundary[a].reads_fill();

    Mask blank{}, cornered = !Mask{};
    STN_UNROLL
    for (int a = 0; a < D; ++a) {
      const Boundary<Scalar>& boundary = geometry.boundary[a];
      Real extent{};
      STN_UNROLL
      for (int k = 0; k < D; ++k) extent += Scalar(radius) * L::abs(to_pixels[a][k]);
      point.span(a, point.settle(a, position_px[a], boundary, plain), extent, boundary);
      const Mask misses = box.first[a] + box.count[a] <= 0 || box.first[a] > boundary.last;
      const Padding padding = boundary.padding;
      if (padding == Padding::constant || (padding == Padding::zeros && !has_fill)) {
        blank = blank || misses;
      }
      blank = blank || L::abs(position_px[a]) > boundary.reach;
      cornered = padding == Padding::border ? cornered && misses : Mask{};
    }
    blank = blank || point.undefined;
    point.flat = blank || cornered;
    // Past a corner every tap is one pixel. A diverged theta puts most points there.
    STN_UNROLL
    for (int a = 0; a < D; ++a) {
      box.start[a] = cornered ? Real{} : box.start[a];
      box.count[a] = blank ? Real{} : cornered ? broadcast<Real>(Scalar(1)) : box.count[a];
    }
    return point;
  }

  STN_INLINE PointGradient<Real, D> pull_back(const BoxGradient<Real, D>& gradient) const {
    const Square<Real, D> by_jacobian = footprint.pull_back(gradient.by_to_filter);
    const Mask fixed = flat || !footprint.shrinks();
    return {per_axis<D>([&](int a) {
              return flat || direction[a] == 0 ? Real{} : direction[a] * gradient.by_position[a];
            }),
            square_of<D>([&](int a, int b) { return fixed ? Real{} : by_jacobian[a][b]; })};
  }

 private:
  // Returns a finite position that has the same result.
  STN_INLINE Real settle(int a, Real position, const Boundary<Scalar>& boundary, Mask plain) {
    Real sign = broadcast<Real>(Scalar(1));
    if (boundary.is_periodic()) {
      const Mask finite = L::abs(position) < Scalar(INFINITY);
      undefined = undefined || !finite;
      position = finite ? position : Real{};
    } else {
      undefined = undefined || position != position;
      const Real held = clamp(position, Scalar(-kBoxReach), boundary.last + kBoxReach);
      sign = held == position ? sign : Real{};
      position = held;
    }
    direction[a] = sign;
    const bool mirrors = boundary.padding == Padding::reflection;
    if ((!mirrors && boundary.padding != Padding::border) || L::all(!plain)) return position;
    const Real moved = mirrors ? boundary.reflect(position, sign) : position;
    direction[a] = plain ? (moved > 0 && moved < boundary.last ? sign : Real{}) : direction[a];
    return plain ? clamp(moved, Scalar(0), boundary.last) : position;
  }

  // Takes the taps at distances in (-extent, extent]. Whole and fractional parts stay apart, so
  // that no rounding gives an unstretched filter a tap too many.
  STN_INLINE void span(int a, Real position, Real extent, const Boundary<Scalar>& boundary) {
    constexpr Scalar kBelowOne = 1 - std::numeric_limits<Scalar>::epsilon() / 2;
    Real cell = L::floor(position);
    const Real fraction = smaller(position - cell, broadcast<Real>(kBelowOne));
    if (boundary.is_periodic()) {
      // A far cell comes near enough to be an index, and stays clear of the image itself.
      const Scalar periods = std::floor(kBoxReach * boundary.inverse_period) + 2;
      const Mask far = cell < -kBoxReach || cell > boundary.last + kBoxReach;
      cell = far ? boundary.wrap(cell) - periods * Scalar(boundary.period) : cell;
    }
    const Real whole = L::floor(extent), rest = extent - whole;
    const Real low = L::floor(fraction - rest) - whole + 1;
    box.first[a] = cell + low;
    box.start[a] = low - fraction;
    box.count[a] = L::floor(fraction + rest) + whole - low + 1;
  }
};

// Sums along part of one row of a separable box: of an amount times the factor for x, and times
// that factor's slope; and both again, times the distance along x.
template <class Real>
struct RowMoments {
  Real total, slope, total_lever, slope_lever;

  STN_INLINE void add(Real factor, Real factor_slope, Real distance, Real amount) {
    total += factor * amount, slope += factor_slope * amount;
    total_lever += factor * (distance * amount), slope_lever += factor_slope * (distance * amount);
  }
};

// Sums over a point's taps of an amount times the weight, and times the weight's derivatives.
template <class Real, int D>
struct TapMoments {
  Real total;
  PerAxis<Real, D> slope;  // by u
  Square<Real, D> lever;   // each slope times each distance

  STN_INLINE void add(Real weighted, const PerAxis<Real, D>& sloped,
                      const PerAxis<Real, D>& distance) {
    total += weighted;
    STN_UNROLL
    for (int k = 0; k < D; ++k) {
      slope[k] += sloped[k];
      STN_UNROLL
      for (int a = 0; a < D; ++a) lever[k][a] += sloped[k] * distance[a];
    }
  }

  // `weight` and `sloped` are for a tap of the row whose factor for x is 1, with a slope of 1.
  STN_INLINE void add_row(const RowMoments<Real>& row, Real weight, const PerAxis<Real, D>& sloped,
                          const PerAxis<Real, D>& distance) {
    total += weight * row.total;
    STN_UNROLL
    for (int k = 0; k < D; ++k) {
      const Real amount = k ? row.total : row.slope;
      slope[k] += sloped[k] * amount;
      lever[k][0] += sloped[k] * (k ? row.total_lever : row.slope_lever);
      STN_UNROLL
      for (int a = 1; a < D; ++a) lever[k][a] += sloped[k] * distance[a] * amount;
    }
  }
};

// Differentiates a weighted mean in one walk over its taps.
template <class Real, int D>
struct MeanGradient {
  using L = Lanes<Real>;

  TapMoments<Real, D> of_values, of_ones;

  // The taps that add() may be given. Others may hold NaN, which must not leak.
  template <class Profile>
  static STN_INLINE auto reaches(Profile profile, const PerAxis<Real, D>& u) {
    const typename L::Scalar radius = profile.radius();
    auto all = L::abs(u[0]) <= radius;
    STN_UNROLL
    for (int k = 1; k < D; ++k) all = all && L::abs(u[k]) <= radius;
    return all;
  }

  // In lanes that the filter does not reach, `value` must be finite.
  template <class Profile, class Mask>
  STN_INLINE void add(Profile profile, const PerAxis<Real, D>& u, const PerAxis<Real, D>& distance,
                      Real value, Mask reached) {
    const auto slope = slopes(profile, u, reached);
    const Real weight = tap_weight(profile, u);
    of_ones.add(weight, slope, distance);
    of_values.add(weight * value, per_axis<D>([&](int k) { return slope[k] * value; }), distance);
  }

  // Part of one row of a separable box.
  template <class Profile>
  STN_INLINE void add_row(Profile profile, const TapBox<Real, D>& box,
                          const PerAxis<Real, D>& distance, const RowMoments<Real>& values,
                          const RowMoments<Real>& ones) {
    const auto u = per_axis<D>([&](int k) { return k ? box.to_filter[k][k] * distance[k] : 0; });
    auto slope = slopes(profile, u, reaches(profile, u));
    slope[0] = tap_weight(profile, u);
    of_values.add_row(values, slope[0], slope, distance);
    of_ones.add_row(ones, slope[0], slope, distance);
  }

  // Linear in the slopes and levers, so threads that share a point need share only the totals.
  STN_INLINE BoxGradient<Real, D> result(const TapBox<Real, D>& box) const {
    const Real scale = 1 / of_ones.total, mean = of_values.total * scale;
    const auto by_u =
        per_axis<D>([&](int k) { return (of_values.slope[k] - mean * of_ones.slope[k]) * scale; });
    return {per_axis<D>([&](int a) { return -dot(box.to_filter[a], by_u); }),
            square_of<D>([&](int k, int a) {
              return (of_values.lever[k][a] - mean * of_ones.lever[k][a]) * scale;
            })};
  }

 private:
  // Of a tap's weight, by u.
  template <class Profile, class Mask>
  static STN_INLINE PerAxis<Real, D> slopes(Profile profile, const PerAxis<Real, D>& u,
                                            Mask reached) {
    return per_axis<D>([&](int k) {
      Real factor = reached ? profile.slope(u[k]) : Real{};
      STN_UNROLL
      for (int other = 0; other < D; ++other) {
        if (other != k) factor *= profile.value(u[other]);
      }
      return factor;
    });
  }
};

}  // namespace stnkit

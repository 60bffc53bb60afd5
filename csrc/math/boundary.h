// Boundary rules: what a point or a tap beyond the end of an axis reads.
#pragma once

#include <limits>

#include "math/lanes.h"
#include "math/options.h"

namespace stnkit {

// The rules that are not periodic differ only in the limits below, so one branch-free formula
// serves them all.
template <class Scalar>
struct Boundary {
  using Index = IntegerOf<Scalar>;
  static constexpr Index kOutside = -1;  // the index of a tap that reads no pixel
  static constexpr Scalar kFar = 5;      // pixels beyond an end from which no tap reaches it

  Padding padding;
  Index size;
  Scalar last;        // size - 1
  Scalar reach;       // a position larger than this reads no pixel
  Scalar low, high;   // where a filter that pads the point holds it
  Scalar sloped;      // the position has a derivative between this and `high`
  Index least, most;  // where a filter that pads each tap holds those

  Index period;  // of the padded signal, under reflection and circular
  Index mirror;  // under reflection, tap i past the end reads pixel mirror - i
  Scalar inverse_period;
  Scalar pivot;  // the position that reflection mirrors about at the low end

  static Boundary of(int64_t size, Padding padding, bool align_corners) {
    const bool cuts = padding == Padding::cutoff;
    const bool holds = cuts || padding == Padding::border || padding == Padding::reflection;
    const Scalar last = Scalar(size - 1), margin = holds ? 0 : kFar;
    const int64_t reflected = align_corners ? 2 * size - 2 : 2 * size;
    const int64_t period = padding == Padding::circular ? size : larger<int64_t>(reflected, 1);
    return {.padding = padding,
            .size = Index(size),
            .last = last,
            .reach = cuts ? std::numeric_limits<Scalar>::max() : Scalar(INFINITY),
            .low = 0 - margin,
            .high = last + margin,
            // cutoff clamps taps, not the point, so the first pixel keeps its right-hand slope.
            .sloped = cuts ? -std::numeric_limits<Scalar>::min() : -margin,
            .least = Index(-2 * margin),
            .most = Index(size - 1) + Index(2 * margin),
            .period = Index(period),
            .mirror = Index(align_corners ? period : period - 1),
            .inverse_period = Scalar(1.0 / period),
            .pivot = Scalar(align_corners ? 0 : -0.5)};
  }

  STN_INLINE bool is_periodic() const {
    return padding == Padding::reflection || padding == Padding::circular;
  }
  // Whether a point beyond an end is held at it, or reflected.
  STN_INLINE bool holds() const { return low == 0; }
  STN_INLINE bool reads_fill() const {
    return padding == Padding::constant || padding == Padding::cutoff;
  }

  // x modulo the period. Rounding can leave it one period out, and a huge x anywhere.
  template <class Real>
  STN_INLINE Real wrap(Real x) const {
    const Scalar length = Scalar(period);
    x -= length * Lanes<Real>::floor(x * inverse_period);
    x = x < 0 ? x + length : x;
    return clamp(x >= length ? x - length : x, Scalar(0), length);
  }

  // Reflects a position into the image. `direction` is the derivative of that.
  template <class Real>
  STN_INLINE Real reflect(Real position, Real& direction) const {
    const Real phase = wrap(position - pivot);
    const auto beyond = position < 0 || position > last;
    const auto backwards = beyond && phase + phase > Scalar(period);
    direction = backwards ? -direction : direction;
    return beyond ? (backwards ? Scalar(period) - phase : phase) + pivot : position;
  }

  // The pixel that a tap reads under a periodic rule, from at most one period out.
  template <class Integer>
  STN_INLINE Integer fold(Integer index) const {
    index = index < 0 ? index + period : index;
    index = index >= period ? index - period : index;
    // Under circular the period is the size, so nothing is left to mirror.
    return clamp(index >= size ? mirror - index : index, Index(0), size - 1);
  }

  template <class Integer>
  STN_INLINE auto contains(Integer index) const {
    if constexpr (std::is_integral_v<Integer>) {
      return std::make_unsigned_t<Index>(index) < std::make_unsigned_t<Index>(size);
    } else {
      return index >= 0 && index < size;
    }
  }
};

}  // namespace stnkit

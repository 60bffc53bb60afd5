// Boundary rules: what a point or a tap beyond the end of an axis reads.
#pragma once

#include "math/lanes.h"
#include "math/options.h"

namespace stnkit {

template <class Scalar>
struct Boundary {
  using Index = IntegerOf<Scalar>;
  static constexpr Index kOutside = -1;  // the index of a tap that reads no pixel

  Padding padding;
  Index size;
  Index period;  // of the padded signal, under reflection and circular
  Index mirror;  // under reflection, tap i past the end reads pixel mirror - i
  Scalar last;   // size - 1
  Scalar inverse_period;
  Scalar pivot;  // the position that reflection mirrors about at the low end

  static Boundary of(int64_t size, Padding padding, bool align_corners) {
    const int64_t reflected = align_corners ? 2 * size - 2 : 2 * size;
    const int64_t period = padding == Padding::circular ? size : larger<int64_t>(reflected, 1);
    return {padding,
            Index(size),
            Index(period),
            Index(align_corners ? period : period - 1),
            Scalar(size - 1),
            Scalar(1.0 / period),
            Scalar(align_corners ? 0 : -0.5)};
  }

  STN_INLINE bool is_periodic() const {
    return padding == Padding::reflection || padding == Padding::circular;
  }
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

  // Clamps a position to [low, high], with no derivative at or past either end.
  template <class Real>
  static STN_INLINE Real hold(Real position, Scalar low, Scalar high, Real& direction) {
    direction = position > low && position < high ? direction : Real{};
    return clamp(position, low, high);
  }

  // The pixel that tap `index` reads. A periodic index is at most one period out.
  template <class Integer>
  STN_INLINE Integer fold(Integer index) const {
    if (is_periodic()) {
      index = index < 0 ? index + period : (index >= period ? index - period : index);
      if (padding == Padding::reflection) index = index >= size ? mirror - index : index;
    } else if (padding == Padding::zeros || padding == Padding::constant) {
      return crop(index);
    }
    return clamp(index, Index(0), size - 1);
  }

  template <class Integer>
  STN_INLINE Integer crop(Integer index) const {
    return index >= 0 && index < size ? index : broadcast<Integer>(kOutside);
  }
};

}  // namespace stnkit

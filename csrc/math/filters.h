// Interpolation filters and their derivatives.
//
// A sampling filter has `taps` taps, the first of them `before` pixels left of the point's cell.
// weights(t, order, out) gives the order-th derivative of each tap's weight, for a point `t` of a
// pixel past its cell. The *_profile functions give the same curves at any distance, for resize.
#pragma once

#include "math/lanes.h"

namespace stnkit {

// c3 x^3 + c2 x^2 + c1 x + c0, or a derivative of it.
template <class Real, class Scalar>
STN_INLINE Real cubic_polynomial(Real x, int order, Scalar c3, Scalar c2, Scalar c1, Scalar c0) {
  if (order == 0) return ((c3 * x + c2) * x + c1) * x + c0;
  if (order == 1) return (3 * c3 * x + 2 * c2) * x + c1;
  if (order == 2) return 6 * c3 * x + 2 * c2;
  return broadcast<Real>(order == 3 ? 6 * c3 : Scalar(0));
}

// Keys' cubic with coefficient `a`, at distance x for x in [0, 1].
template <class Real, class Scalar>
STN_INLINE Real cubic_centre(Real x, int order, Scalar a) {
  return cubic_polynomial(x, order, a + 2, -(a + 3), Scalar(0), Scalar(1));
}

// Its lobe, at distance 1 + x. Expanding about 1 rather than 0 avoids a cancellation.
template <class Real, class Scalar>
STN_INLINE Real cubic_lobe(Real x, int order, Scalar a) {
  return cubic_polynomial(x, order, a, -2 * a, a, Scalar(0));
}

inline constexpr double kSharpCubic = -0.75;     // torch's and OpenCV's coefficient
inline constexpr double kAntialiasCubic = -0.5;  // Pillow's
inline constexpr int kLanczosLobes = 3;

struct Nearest {
  static constexpr int taps = 1, before = 0;
  static constexpr bool pads_the_point = true;  // border and reflection move the point, not taps

  template <class Real>
  static STN_INLINE Real cell(Real position) {
    return Lanes<Real>::round_to_even(position);
  }
  template <class Real>
  static STN_INLINE void weights(Real, int order, Real (&out)[taps]) {
    out[0] = broadcast<Real>(typename Lanes<Real>::Scalar(order == 0));
  }
};

struct Linear {
  static constexpr int taps = 2, before = 0;
  static constexpr bool pads_the_point = true;

  template <class Real>
  static STN_INLINE Real cell(Real position) {
    return Lanes<Real>::floor(position);
  }
  template <class Real>
  static STN_INLINE void weights(Real t, int order, Real (&out)[taps]) {
    out[1] = order == 0 ? t : broadcast<Real>(typename Lanes<Real>::Scalar(order == 1));
    out[0] = order == 0 ? 1 - t : -out[1];
  }
};

struct Cubic {
  static constexpr int taps = 4, before = 1;
  static constexpr bool pads_the_point = false;

  template <class Real>
  static STN_INLINE Real cell(Real position) {
    return Lanes<Real>::floor(position);
  }
  template <class Real>
  static STN_INLINE void weights(Real t, int order, Real (&out)[taps]) {
    using Scalar = typename Lanes<Real>::Scalar;
    const Scalar a = kSharpCubic, towards = order % 2 ? -1 : 1;
    out[0] = cubic_lobe(t, order, a);
    out[1] = cubic_centre(t, order, a);
    out[2] = towards * cubic_centre(1 - t, order, a);
    out[3] = towards * cubic_lobe(1 - t, order, a);
  }
};

STN_INLINE double linear_profile(double distance) { return distance < 1 ? 1 - distance : 0; }

STN_INLINE double cubic_profile(double distance, double a) {
  if (distance < 1) return cubic_centre(distance, 0, a);
  return distance < 2 ? cubic_lobe(distance - 1, 0, a) : 0;
}

STN_INLINE double lanczos_profile(double distance) {
  if (distance == 0) return 1;
  if (distance >= kLanczosLobes) return 0;
  const double angle = M_PI * distance;
  return kLanczosLobes * std::sin(angle) * std::sin(angle / kLanczosLobes) / (angle * angle);
}

}  // namespace stnkit

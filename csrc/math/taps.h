// The taps of one point along one axis: which pixels it reads, and with what weights.
#pragma once

#include "math/boundary.h"
#include "math/filters.h"

namespace stnkit {

// Which derivative along an axis a kernel takes. Order 0 is plain sampling.
template <class Scalar>
struct Derivative {
  int order;
  Scalar gain;  // the frame's scale to that power: the derivative is by the coordinate, not pixels
};

template <class Kernel, class Real>
struct Taps {
  using L = Lanes<Real>;
  using Scalar = typename L::Scalar;
  using Integer = typename L::Integer;
  using Mask = typename L::Mask;
  static constexpr int K = Kernel::taps;

  Integer first;     // the first tap, before any rule acts on taps
  Integer index[K];  // a pixel, or Boundary::kOutside
  Mask inside[K];    // whether it is a pixel
  Real weight[K];
  Real slope[K];   // the weight's derivative by the position in pixels
  Mask undefined;  // the position is NaN, or as good as NaN; every tap is then outside
  bool interior;   // in every lane the taps are K consecutive pixels of the image

  // No boundary rule touches the taps of a position strictly between these two.
  static constexpr Scalar kInteriorFrom = K == 1 ? -0.5 : Kernel::before;
  static STN_INLINE Scalar interior_to(const Boundary<Scalar>& boundary) {
    return boundary.last - Scalar(K == 1 ? -0.5 : K - 2 - Kernel::before);
  }

  static STN_INLINE Mask is_interior(Real position, const Boundary<Scalar>& boundary) {
    return position > kInteriorFrom && position < interior_to(boundary);
  }

  // A caller that has tested is_interior itself says so, and carries none of the edge's code.
  template <bool kKnownInterior = false>
  STN_INLINE void place(Real position, const Boundary<Scalar>& boundary,
                        const Derivative<Scalar>& derivative) {
    interior = kKnownInterior || L::all(is_interior(position, boundary));
    undefined = Mask{};
    Real direction = broadcast<Real>(Scalar(1)), t;
    if constexpr (kKnownInterior) {
      const Real cell = Kernel::cell(position);
      t = position - cell;
      count_from(cell);
      for (Mask& tap : inside) tap = !Mask{};
    } else {
      t = place_anywhere(position, boundary, direction);
    }

    if (derivative.order == 0) {
      Kernel::weights(t, 0, weight);
      Kernel::weights(t, 1, slope);
    } else {
      Kernel::weights(t, derivative.order, weight);
      Kernel::weights(t, derivative.order + 1, slope);
      const Real gain =
          derivative.gain * (derivative.order % 2 ? direction : direction * direction);
      STN_UNROLL
      for (int k = 0; k < K; ++k) weight[k] *= gain, slope[k] *= gain;
    }
    STN_UNROLL
    for (int k = 0; k < K; ++k) slope[k] *= direction;
  }

  // The part of `weights` (weight or slope), which sum to `total`, that lands on the image.
  STN_INLINE Real on_image(const Real (&weights)[K], Scalar total) const {
    Real kept = broadcast<Real>(total);
    Mask any{};
    STN_UNROLL
    for (int k = 0; k < K; ++k) {
      kept -= inside[k] ? Real{} : weights[k];
      any = any || inside[k];
    }
    return any ? kept : Real{};
  }

 private:
  STN_INLINE void count_from(Real cell) {
    first = L::to_integer(cell) - Kernel::before;
    STN_UNROLL
    for (int k = 0; k < K; ++k) index[k] = first + k;
  }

  // Sets the indices and returns the position's fraction. Every position is brought near the
  // image before it is cast: a diverging localiser emits NaN, and casting that is undefined.
  STN_INLINE Real place_anywhere(Real position, const Boundary<Scalar>& boundary, Real& direction) {
    if (boundary.is_periodic() && !(interior && std::is_arithmetic_v<Real>)) {
      position = L::abs(position) == Scalar(INFINITY) ? broadcast<Real>(Scalar(NAN)) : position;
      if (!Kernel::pads_the_point || boundary.padding == Padding::circular) {
        return place_folded(position, boundary);
      }
      position = boundary.reflect(position, direction);
    }
    undefined = position != position;
    const Mask somewhere = L::abs(position) <= boundary.reach;
    constexpr bool on_point = Kernel::pads_the_point;
    const Scalar low = on_point ? boundary.low : -boundary.kFar;
    const Scalar high = on_point ? boundary.high : boundary.last + boundary.kFar;
    direction =
        position > (on_point ? boundary.sloped : low) && position < high ? direction : Real{};
    position = clamp(position, low, high);
    const Real cell = Kernel::cell(position);
    count_from(cell);
    STN_UNROLL
    for (int k = 0; k < K; ++k) {
      if constexpr (!on_point) index[k] = clamp(index[k], boundary.least, boundary.most);
      keep(k, somewhere && boundary.contains(index[k]));
    }
    return position - cell;
  }

  STN_INLINE Real place_folded(Real position, const Boundary<Scalar>& boundary) {
    undefined = position != position;
    position = undefined ? Real{} : position;
    const Real cell = Kernel::cell(position);
    count_from(boundary.wrap(cell));
    STN_UNROLL
    for (int k = 0; k < K; ++k) {
      index[k] = boundary.fold(index[k]);
      keep(k, !undefined);
    }
    return position - cell;
  }

  STN_INLINE void keep(int k, Mask is_pixel) {
    inside[k] = is_pixel;
    index[k] = is_pixel ? index[k] : broadcast<Integer>(Boundary<Scalar>::kOutside);
  }
};

}  // namespace stnkit

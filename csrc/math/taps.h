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

  Integer index[K];  // a pixel, or Boundary::kOutside
  Real weight[K];
  Real slope[K];   // the weight's derivative by the position in pixels
  Mask undefined;  // the position is NaN, or as good as NaN; every tap is then outside
  bool interior;   // in every lane the taps are K consecutive pixels of the image

  // The lanes whose taps no boundary rule touches.
  static STN_INLINE Mask is_interior(Real position, const Boundary<Scalar>& boundary) {
    constexpr Scalar before = Kernel::before, after = K > 2 ? K - 2 - Kernel::before : 0;
    return position > before && position < boundary.last - after;
  }

  // A caller that has tested is_interior itself says so, and carries none of the edge's code.
  template <bool kKnownInterior = false>
  STN_INLINE void place(Real position, const Boundary<Scalar>& boundary,
                        const Derivative<Scalar>& derivative) {
    interior = kKnownInterior || L::all(is_interior(position, boundary));
    undefined = Mask{};
    Real direction = broadcast<Real>(Scalar(1)), t;
    if (interior) {
      const Real cell = Kernel::cell(position);
      t = position - cell;
      count_from(cell);
    } else {
      t = place_near_edge(position, boundary, direction);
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
      kept -= index[k] < 0 ? weights[k] : Real{};
      any = any || index[k] >= 0;
    }
    return any ? kept : Real{};
  }

 private:
  STN_INLINE void count_from(Real cell) {
    const Integer first = L::to_integer(cell) - Kernel::before;
    STN_UNROLL
    for (int k = 0; k < K; ++k) index[k] = first + k;
  }

  // Sets the indices and returns the position's fraction. Every position is brought near the
  // image before it is cast: a diverging localiser emits NaN, and casting that is undefined.
  STN_INLINE Real place_near_edge(Real position, const Boundary<Scalar>& boundary,
                                  Real& direction) {
    const Padding padding = boundary.padding;
    const Mask infinite = L::abs(position) == Scalar(INFINITY);
    undefined = position != position;
    if (boundary.is_periodic()) undefined = undefined || infinite;
    const Mask nowhere = padding == Padding::cutoff ? undefined || infinite : undefined;
    position = nowhere ? Real{} : position;

    const bool moves_point =
        Kernel::pads_the_point && (padding == Padding::border || padding == Padding::reflection);
    if (moves_point) {
      if (padding == Padding::reflection) position = boundary.reflect(position, direction);
      position = boundary.hold(position, Scalar(0), boundary.last, direction);
    } else if (!boundary.is_periodic()) {
      position = boundary.hold(position, Scalar(-K - 1), boundary.last + (K + 1), direction);
    }
    const Real cell = Kernel::cell(position);
    count_from(boundary.is_periodic() && !moves_point ? boundary.wrap(cell) : cell);
    STN_UNROLL
    for (int k = 0; k < K; ++k) {
      const Integer pixel = moves_point ? boundary.crop(index[k]) : boundary.fold(index[k]);
      index[k] = nowhere ? broadcast<Integer>(Boundary<Scalar>::kOutside) : pixel;
    }
    return position - cell;
  }
};

}  // namespace stnkit

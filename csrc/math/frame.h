// Coordinate frames: how the units of a grid or matrix relate to pixels along one axis.
#pragma once

#include "math/lanes.h"
#include "math/options.h"

namespace stnkit {

// position_px = coordinate * scale + shift.
template <class Scalar>
struct Frame {
  Scalar scale, shift;
  Scalar low, high;  // the image's ends, as coordinates

  // Normalized coordinates run from -1 to 1: between the centres of the end pixels when corners
  // are aligned, and between their outer edges otherwise.
  static Frame of(int64_t size, Source source, bool align_corners) {
    const double centre = (size - 1) / 2.0, half = align_corners ? centre : size / 2.0;
    if (source == Source::pixel || source == Source::displacement) {
      return {1, 0, Scalar(centre - half), Scalar(centre + half)};
    }
    return {Scalar(half), Scalar(centre), -1, 1};
  }

  // An infinite coordinate stays infinite on an axis of one aligned pixel, where scale is 0.
  template <class Real>
  STN_INLINE Real to_pixels(Real coordinate) const {
    return Lanes<Real>::abs(coordinate) == Scalar(INFINITY) ? coordinate
                                                            : coordinate * scale + shift;
  }

  // A true division, so that aligned end points are exactly -1 and 1.
  template <class Real>
  STN_INLINE Real from_pixels(Real position_px) const {
    return scale == 0 ? Real{} : (position_px - shift) / scale;
  }
};

}  // namespace stnkit

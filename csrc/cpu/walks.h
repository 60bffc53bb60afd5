// The kernels that run an image's channels over a patch's tap table. `across_points` puts a point
// in each lane, and takes any strides. `across_channels` puts a channel in each lane, and needs
// them adjacent in memory.
#pragma once

#include "cpu/tap_table.h"

namespace stnkit {

template <class Real>
struct Walk {
  const Patch& patch;
  const TapPattern& pattern;
  const TapTable<Real>& table;
  const Image& input;
  int64_t image;  // which of the input's batch the patch samples

  template <class E>
  const E* channel(int64_t c) const {
    return plane_of<const E>(input, image, c);
  }
};

// `gather` writes the patch's part of the dense `output`.
// `correlate` sets by_tap to the sum over channels of upstream times the tap's pixel. What it
// gives for a tap that is outside means nothing.
template <class Real>
struct AcrossPoints {
  static void gather(const Walk<Real>& walk, const Fill& fill, const Image& output);
  static void correlate(const Walk<Real>& walk, const Image& upstream, PerTap<Real>& by_tap);
};

template <class Real>
struct AcrossChannels {
  static bool suits(const Image& input);
  // A vector may be longer than a pixel, and must not run past the input's end.
  static bool is_safe(const Walk<Real>& walk);
  static void gather(const Walk<Real>& walk, const Fill& fill, const Image& output);
  // For a planar output. The input holds the scalars of Real, and has a vector to spare at its end.
  static void gather_planes(const Walk<Real>& walk, const Fill& fill, const Image& output);
  static void correlate(const Walk<Real>& walk, const Image& upstream, PerTap<Real>& by_tap);
};

}  // namespace stnkit

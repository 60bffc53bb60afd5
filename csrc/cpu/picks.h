// Sampling where every result is a copy of one pixel or of a constant.
#pragma once

#include "cpu/tap_table.h"

namespace stnkit {

// What each point of a patch copies.
template <class Real>
struct Picks {
  static constexpr int kPixel = 0, kZero = -1, kFill = -2, kUndefined = -3;

  Extent extent;  // of the pixels; its size is negative if none is read
  bool has_constants;
  IntegersOf<Real> kind[kPatchGroups<Real>];
  IntegersOf<Real> offset[kPatchGroups<Real>];  // 0 unless the kind is kPixel
};

// Writes the patch's part of the dense `output`, in any dtype and layout. The rows of a stacked
// patch read the images from `image` on.
template <class Real>
void copy_picks(const Patch& patch, const Picks<Real>& picks, const Image& input, int64_t image,
                const Fill& fill, const Image& output);

}  // namespace stnkit

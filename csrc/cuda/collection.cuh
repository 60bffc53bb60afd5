// The arguments of the sorted scatter's kernels.
#pragma once

#include "cuda/cells.cuh"
#include "cuda/lookahead.cuh"
#include "cuda/reading.cuh"

namespace stnkit::sorted {

// Every rank runs as the highest.
inline constexpr int D = kMaxRank;

template <class Real>
struct Collection {
  Tiling tiling;
  Cells<Real> cells;
  View<IntegerOf<Real>, D> input, upstream, gradient;
  bool wraps[D];
  int lane_bits;                    // of the threads that share a pixel's channels
  int slots;                        // pixels in a window
  Real* bundles;                    // (points / kBundle, slots, channels)
  float* dots;                      // (groups, points, slots), if wanted
  int64_t channels, first_channel;  // in all, and of this launch
  Lookahead lookahead;

  // The entries of the cell whose window has `pixel` of the block's item at `slot`.
  STN_DEVICE typename Cells<Real>::Range range_of(const PerAxis<IntegerOf<Real>, D>& pixel,
                                                  int slot, bool exists) const {
    typename Cells<Real>::Key cell = tiling.item();
    STN_UNROLL
    for (int a = D - 1; a >= 0; --a) {
      const IntegerOf<Real> size = tiling.size[a], place = cells.place(slot, a),
                            start = pixel[a] - place;
      exists &= start >= 0 || (wraps[a] && place < size);
      cell = cell * size + (start < 0 ? start + size : start);
    }
    return exists ? cells.ranges[cell] : typename Cells<Real>::Range{};
  }

  // Of the bundle that begins at this entry, by channel.
  STN_DEVICE const Real* bundle_sums(int64_t begin, int slot) const {
    return bundles + (begin / kBundle * slots + slot) * channels;
  }

  STN_DEVICE float& dot(int64_t group, int64_t point, int slot) const {
    return dots[(group * cells.points + point) * slots + slot];
  }
};

}  // namespace stnkit::sorted

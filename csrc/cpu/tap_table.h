// The stencils of one patch, written out tap by tap. The kernels that walk channels see only this,
// and so know nothing of ranks, paddings or where the points came from.
#pragma once

#include "cpu/patches.h"

namespace stnkit {

inline constexpr int kMaxTaps = kTaps<Cubic, kMaxRank>;
inline constexpr int kTableTaps = 4096;

// The most points that a patch may have.
inline int points_for_taps(int taps) { return smaller(kPatchPoints, kTableTaps / taps); }

// Where a group's taps are.
enum class Region : uint8_t {
  interior,  // all on the image, in the same pattern for each lane
  edge,
  outside,  // none on the image
};

// The offsets of an interior stencil's taps from its first. Taps are numbered x fastest.
struct TapPattern {
  int run;  // taps along x
  int taps;
  int64_t offset[kMaxTaps];
};

// Offsets from `begin` up to, but not including, `end`.
struct Extent {
  int64_t begin, end;

  int64_t size() const { return end - begin; }
};

// A vector for each tap of each group, at [group * taps + tap].
template <class V>
using PerTap = V[kTableTaps / kLanes<V>];

template <class Real>
struct TapTable {
  Extent extent;  // of the taps that are on the image; its size is negative if none is
  bool all_interior;
  bool has_slid;  // an interior group can then have taps that must not be read: see is_absent
  // From a point's first tap to a pixel that a later patch is likely to want. Asking for that early
  // hides the latency of images too large to preload.
  int64_t ahead;
  Region region[kPatchGroups<Real>];
  // Interior groups have only `first`. Edge groups have `offset`, which is negative outside.
  IntegersOf<Real> first[kPatchGroups<Real>];
  PerTap<IntegersOf<Real>> offset;
  PerTap<Real> weight;
  Real fill_weight[kPatchGroups<Real>];  // unless interior; NaN where the result must be NaN
};

// No linear weight is otherwise -0. The pixel of such a tap may be a NaN that is not the point's.
template <class Real>
STN_INLINE auto is_absent(Real weight) {
  return bits_as<IntegersOf<Real>>(weight) < 0;
}

// Makes each row of a stacked patch read its own image, `step` elements after the one before.
template <class Real>
void spread_over_images(const Patch& patch, int taps, int64_t step, TapTable<Real>& table) {
  if (!patch.stacked || step == 0) return;
  const int groups_per_row = patch.groups_per_row<Real>();
  for (int row = 1; row < patch.rows; ++row) {
    const auto shift = IntegerOf<ScalarOf<Real>>(row * step);
    for (int group = row * groups_per_row; group < (row + 1) * groups_per_row; ++group) {
      if (table.region[group] == Region::interior) {
        table.first[group] += shift;
        continue;
      }
      if (table.region[group] == Region::outside) continue;
      for (int at = group * taps; at < (group + 1) * taps; ++at) {
        table.offset[at] = table.offset[at] < 0 ? table.offset[at] : table.offset[at] + shift;
      }
    }
  }
  if (table.extent.size() > 0) table.extent.end += (patch.rows - 1) * step;
}

// The lanes of a vector in memory. Reading them one by one is cheaper than extracting them.
template <class V>
STN_INLINE const ScalarOf<V>* lanes_of(const V& vector) {
  return reinterpret_cast<const ScalarOf<V>*>(&vector);
}

}  // namespace stnkit

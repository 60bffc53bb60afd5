// The transpose of the gathers: adds a patch's upstream gradient to the pixels of its taps. Bound
// by one store for each tap, provided that no tap waits for the store of another to the same pixel.
// So neighbouring points are kept apart: one lane of several groups is done before the next lane.
#pragma once

#include "cpu/tap_table.h"

namespace stnkit {

// A table whose offsets count pixels, restricted to the pixels of a slab.
template <class Real>
class SlabTaps {
  using Scalar = ScalarOf<Real>;
  using Integer = IntegersOf<Real>;
  using Index = ScalarOf<Integer>;
  static constexpr int L = kLanes<Real>;

 public:
  // Writes out every group's offsets, from the slab's start. Taps that miss the slab, and those of
  // spare lanes, become outside.
  SlabTaps(const Patch& patch, const TapPattern& pattern, TapTable<Real>& table, Extent slab)
      : table_(table), taps_(pattern.taps), lanes_(smaller(patch.length, L)) {
    const Index begin = Index(slab.begin), size = Index(slab.size());
    const int taps = taps_;
    int live = 0;
    patch.for_each_group<Real>([&](int group, int64_t, int count) STN_LAMBDA {
      const Region region = table.region[group];
      if (region == Region::outside) return;
      const Integer limit = lane_numbers<Integer>() < count ? broadcast<Integer>(size) : Integer{};
      const Integer first = table.first[group];
      Integer* offsets = table.offset + group * taps;
      for (int tap = 0; tap < taps; ++tap) {
        const Integer offset =
            (region == Region::interior ? first + Index(pattern.offset[tap]) : offsets[tap]) -
            begin;
        offsets[tap] = offset < limit ? offset : ~Integer{};
      }
      live_[live++] = group;
    });
    live_count_ = live;
  }

  // A point has `Count` values of type V, a scalar or a vector, in `upstream`. So has a pixel, at
  // multiples of `stride` in `sums`.
  template <class V, int Count, class Stride>
  void add(const V* upstream, V* sums, Stride stride) const {
    visit_constant<1, 2, 4, 0>(taps_ > 4 ? 0 : taps_, [&](auto taps) {
      add_with<taps, V, Count>(upstream, sums, stride);
    });
  }

 private:
  static constexpr int kStoresApart = 128;

  // `Taps` is 0 for any larger multiple of 4.
  template <int Taps, class V, int Count, class Stride>
  STN_APART void add_with(const V* upstream, V* sums, Stride stride) const {
    constexpr int kUnrolled = Taps ? Taps : 4;
    const int64_t taps = Taps ? Taps : taps_;
    const int together = kStoresApart / taps, lanes = lanes_;
    const TapTable<Real>& table = table_;
    for (int begin = 0; begin < live_count_; begin += together) {
      const int64_t *first = live_ + begin, *last = live_ + smaller(begin + together, live_count_);
      for (int64_t lane = 0; lane < lanes; ++lane) {
        for (const int64_t* group = first; group < last; ++group) {
          V factor[Count];
          STN_UNROLL
          for (int i = 0; i < Count; ++i) factor[i] = upstream[(*group * L + lane) * Count + i];
          const Index* offsets = lanes_of(table.offset[*group * taps]) + lane;
          const Scalar* weights = lanes_of(table.weight[*group * taps]) + lane;
          for (int64_t done = 0; done < taps * L; done += kUnrolled * L) {
            STN_UNROLL
            for (int k = 0; k < kUnrolled * L; k += L) {
              const int64_t offset = offsets[done + k];
              if (__builtin_expect(offset < 0, false)) continue;
              const Scalar weight = weights[done + k];
              STN_UNROLL
              for (int i = 0; i < Count; ++i) sums[offset * stride + i] += weight * factor[i];
            }
          }
        }
      }
    }
  }

  const TapTable<Real>& table_;
  int taps_, lanes_;
  int live_count_;
  int64_t live_[kPatchGroups<Real>];  // the groups that have a tap on the image
};

}  // namespace stnkit

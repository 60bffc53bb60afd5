// The transpose of the gathers: adds a patch's upstream gradient to the pixels of its taps. Bound
// by one store for each tap, provided that no tap waits for the store of another to the same pixel.
// So neighbouring points are kept apart: one lane of several groups is done before the next lane.
#pragma once

#include <bit>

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
      : table_(table),
        taps_(pattern.taps),
        lanes_(smaller(patch.length, L)),
        pixels_(slab.size()),
        fetches_(slab.size() > kCachedPixels) {
    const Index begin = Index(slab.begin), size = Index(slab.size());
    const int taps = taps_;
    const Integer has_slid = broadcast<Integer>(-Index(table.has_slid));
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
        const auto absent = is_absent(table.weight[group * taps + tap]) & has_slid;
        offsets[tap] = offset < limit ? offset | absent : ~Integer{};
      }
      live_[live++] = group;
    });
    live_count_ = live;
  }

  // A point has `Width` values in `upstream`. So has a pixel, at multiples of `stride` in `sums`.
  template <int Width>
  void add(const Scalar* upstream, Scalar* sums, int64_t stride) const {
    if (Width == 1 && 2 * lanes_ > L) return add_scalars(upstream, sums, stride);
    constexpr int kPerVector = Width < L ? Width : L;
    using V = std::conditional_t<Width == 1, Scalar, Vector<Scalar, kPerVector>>;
    visit_constant<1, 2, 4, 0>(taps_ > 4 ? 0 : taps_, [&](auto taps) {
      add_with<taps, V, Width / kPerVector>(upstream, sums, stride);
    });
  }

 private:
  static constexpr int kStoresApart = 128;
  static constexpr int64_t kCachedPixels = 64 << 10;

  // Terms are made a vector at a time. One that is outside adds zero to some pixel of the slab, and
  // not always the same one, since a branch on each would often be mispredicted.
  STN_APART void add_scalars(const Scalar* upstream, Scalar* sums, int64_t stride) const {
    const int taps = taps_, together = kStoresApart / taps, lanes = lanes_;
    const Index any_pixel = Index(std::bit_floor(uint64_t(pixels_)) - 1);
    Integer offsets[kStoresApart];
    Real terms[kStoresApart];
    for (int begin = 0; begin < live_count_; begin += together) {
      int count = 0;
      for (int i = begin, end = smaller(begin + together, live_count_); i < end; ++i) {
        const int64_t group = live_[i];
        const Real factor = load<Real>(upstream + group * L);
        for (int64_t at = group * taps; at < (group + 1) * taps; ++at, ++count) {
          const Integer offset = table_.offset[at];
          offsets[count] =
              (offset < 0 ? broadcast<Integer>(count & any_pixel) : offset) * Index(stride);
          terms[count] = offset < 0 ? Real{} : table_.weight[at] * factor;
        }
        if (fetches_) fetch_early(sums, offsets[count - 1][0] + table_.ahead * stride);
      }
      for (int lane = 0; lane < lanes; ++lane) {
        const Index* offset = lanes_of(offsets[0]) + lane;
        const Scalar* term = lanes_of(terms[0]) + lane;
        STN_UNROLL
        for (int64_t i = 0; i < count * L; i += L) sums[offset[i]] += term[i];
      }
    }
  }

  // `Taps` is 0 for any larger multiple of 4.
  template <int Taps, class V, int Count>
  STN_APART void add_with(const Scalar* upstream, Scalar* sums, int64_t stride) const {
    constexpr int W = kLanes<V>;
    constexpr int kUnrolled = Taps ? Taps : 4;
    const int64_t taps = Taps ? Taps : taps_;
    const int together = kStoresApart / taps, lanes = lanes_;
    const TapTable<Real>& table = table_;
    for (int begin = 0; begin < live_count_; begin += together) {
      const int64_t *first = live_ + begin, *last = live_ + smaller(begin + together, live_count_);
      for (int64_t lane = 0; lane < lanes; ++lane) {
        if (fetches_ && lane % 4 == 0) {
          for (const int64_t* group = first; group < last; ++group) {
            const int64_t offset = lanes_of(table.offset[*group * taps])[lane];
            if (offset >= 0) fetch_early(sums, (offset + table.ahead) * stride);
          }
        }
        for (const int64_t* group = first; group < last; ++group) {
          V factor[Count];
          STN_UNROLL
          for (int i = 0; i < Count; ++i) {
            factor[i] = load<V>(upstream + ((*group * L + lane) * Count + i) * W);
          }
          const Index* offsets = lanes_of(table.offset[*group * taps]) + lane;
          const Scalar* weights = lanes_of(table.weight[*group * taps]) + lane;
          for (int64_t done = 0; done < taps * L; done += kUnrolled * L) {
            STN_UNROLL
            for (int k = 0; k < kUnrolled * L; k += L) {
              const int64_t offset = offsets[done + k];
              if (__builtin_expect(offset < 0, false)) continue;
              const Scalar weight = weights[done + k];
              Scalar* pixel = sums + offset * stride;
              STN_UNROLL
              for (int i = 0; i < Count; ++i) {
                store(pixel + i * W, load<V>(pixel + i * W) + weight * factor[i]);
              }
            }
          }
        }
      }
    }
  }

  const TapTable<Real>& table_;
  int taps_, lanes_;
  int64_t pixels_;
  bool fetches_;
  int live_count_;
  int64_t live_[kPatchGroups<Real>];  // the groups that have a tap on the image
};

}  // namespace stnkit

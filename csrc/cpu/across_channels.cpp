// A channel in each lane, for images whose channels are adjacent. A group's points each keep a sum
// of their own, so that their loads overlap. Bound by one load of pixels for each tap and vector.
#include "cpu/runs.h"
#include "cpu/walks.h"

namespace stnkit {
namespace {

// Calls visit(element, vector) with the widest vector that a pixel fills, or else the narrowest.
template <class Real, class Visit>
void visit_types(const Image& input, Visit visit) {
  visit_own_element<ScalarOf<Real>>(input.dtype, [&](auto element) {
    input.channels >= kLanes<Real> ? visit(element, Real{})
                                   : visit(element, Short<ScalarOf<Real>>{});
  });
}

// Calls visit(lane, pixels) with a vector of channels from `image` on, for one tap of a group.
template <class V, class Real, class E, class Visit>
STN_INLINE void read_tap(const Walk<Real>& walk, bool interior, int group, int tap, const E* image,
                         Visit visit) {
  static constexpr E kZeros[kLanes<V>] = {};
  if (interior) {
    const E* pixel = in_register(image + walk.pattern.offset[tap]);
    const auto* first = lanes_of(walk.table.first[group]);
    // Each tap asks on behalf of another point.
    fetch_early(image, first[2 * tap % kLanes<Real>] + walk.table.ahead);
    STN_EACH_LANE
    for (int lane = 0; lane < kLanes<Real>; ++lane) {
      visit(lane, load<V>(pixel + first[lane]));
    }
  } else {
    const auto* offset = lanes_of(walk.table.offset[group * walk.pattern.taps + tap]);
    STN_EACH_LANE
    for (int lane = 0; lane < kLanes<Real>; ++lane) {
      // Chosen by arithmetic: which taps are outside is too irregular to predict.
      const uintptr_t zeros = uintptr_t(kZeros), inside = ~uintptr_t(int64_t(offset[lane]) >> 63);
      const uintptr_t pixel = uintptr_t(image) + offset[lane] * int64_t(sizeof(E));
      visit(lane, load<V>(reinterpret_cast<const E*>(zeros + ((pixel - zeros) & inside))));
    }
  }
}

// sums[lane] is that point's result for a vector of channels from `c` on.
template <class V, class Real, class E>
STN_INLINE void sum_group(const Walk<Real>& walk, int group, const Fill& fill, const E* image,
                          int64_t c, V (&sums)[kLanes<Real>]) {
  const TapTable<Real>& table = walk.table;
  const Region region = table.region[group];
  const int taps = walk.pattern.taps;
  STN_EACH_LANE
  for (V& sum : sums) sum = -V{};
  const auto add_taps = [&](bool interior) STN_LAMBDA {
    for (int tap = 0; tap < taps; ++tap) {
      const auto* weight = lanes_of(table.weight[group * taps + tap]);
      read_tap<V>(walk, interior, group, tap, image + c,
                  [&](int lane, V pixels) STN_LAMBDA { sums[lane] += weight[lane] * pixels; });
    }
  };
  if (region == Region::interior) return add_taps(true);
  if (region == Region::edge) add_taps(false);
  const V fills = !fill.data ? V{} : each_lane<V>([&](int i) STN_LAMBDA {
    return fill_of<ScalarOf<V>>(fill, walk.input.dtype, smaller(c + i, walk.input.channels - 1));
  });
  const auto* weight = lanes_of(table.fill_weight[group]);
  STN_EACH_LANE
  for (int lane = 0; lane < kLanes<Real>; ++lane) {
    sums[lane] += weighted_fill(broadcast<V>(weight[lane]), fills);
  }
}

// The usual cases, of an interior group with one tap or four, go a point at a time.
template <int Taps, class Real>
struct FewTaps {
  int64_t offset[Taps];

  STN_INLINE explicit FewTaps(const TapPattern& pattern) {
    STN_UNROLL
    for (int tap = 0; tap < Taps; ++tap) offset[tap] = pattern.offset[tap];
  }

  // A vector of channels of the point whose first tap is at `first`.
  template <class E, class WeightOf>
  STN_INLINE Real sum(const E* first, WeightOf weight_of) const {
    first = in_register(first);
    Real total = weight_of(0) * load<Real>(first);
    STN_UNROLL
    for (int tap = 1; tap < Taps; ++tap) total += weight_of(tap) * load<Real>(first + offset[tap]);
    return total;
  }
};

// A point's weights stay in registers over all its channels, which must fill a vector.
template <int Taps, class Real, class E>
STN_APART void gather_by_point(const Walk<Real>& walk, int group, int count, const E* image,
                               int64_t channels, E* to) {
  constexpr int L = kLanes<Real>;
  const auto* first = lanes_of(walk.table.first[group]);
  const auto* weights = lanes_of(walk.table.weight[group * Taps]);
  const FewTaps<Taps, Real> taps(walk.pattern);
  for (int lane = 0; lane < count; ++lane, to += channels) {
    const E* pixel = image + first[lane];
    Real weight[Taps];
    STN_UNROLL
    for (int tap = 0; tap < Taps; ++tap) weight[tap] = broadcast<Real>(weights[tap * L + lane]);
    const auto sum_at = [&](int64_t c) STN_LAMBDA {
      store(to + c, taps.sum(pixel + c, [&](int tap) STN_LAMBDA { return weight[tap]; }));
    };
    for (int64_t c = 0; c < channels - L; c += L) sum_at(c);
    sum_at(channels - L);
  }
}

template <class V, class E, class Real>
STN_APART void gather_as(const Walk<Real>& walk, const Fill& fill, const Image& output) {
  constexpr int L = kLanes<Real>, W = kLanes<V>;
  const TapTable<Real>& table = walk.table;
  const int64_t channels = output.channels;
  const int taps = walk.pattern.taps;
  const E* image = walk.template channel<E>(0);
  E* item = plane_of<E>(output, walk.patch.item, 0);
  walk.patch.template for_each_group<Real>([&](int group, int64_t point, int count) STN_LAMBDA {
    const Region region = table.region[group];
    if (channels > L && region == Region::interior && (taps == 1 || taps == 4)) {
      return visit_constant<1, 4>(taps, [&](auto few) {
        gather_by_point<few>(walk, group, smaller(count, L), image, channels,
                             item + point * channels);
      });
    }
    for_each_block(channels, W, [&](int64_t c) STN_LAMBDA {
      V sums[L];
      sum_group(walk, group, fill, image, c, sums);
      // A vector longer than a pixel runs into the next one, which is written after it.
      E* to = item + point * channels + c;
      const int whole = count - (channels < W);
      if (whole >= L) {
        STN_EACH_LANE
        for (int lane = 0; lane < L; ++lane) store(to + lane * channels, sums[lane]);
        return;
      }
      STN_EACH_LANE
      for (int lane = 0; lane < L; ++lane) {
        if (lane < count) {
          store_some(to + lane * channels, sums[lane], lane < whole ? W : int(channels));
        }
      }
    });
  });
}

// Writes a vector to each of as many planes for the interior groups from `group` on, and returns
// the first group that is not one or else `end`.
template <int Taps, class Real, class E>
STN_APART int gather_interior_planes(const Walk<Real>& walk, int group, int end,
                                     const ScalarOf<Real>* image, E* output, int64_t stride) {
  constexpr int L = kLanes<Real>;
  const TapTable<Real>& table = walk.table;
  const FewTaps<Taps, Real> taps(walk.pattern);
  for (; group < end && table.region[group] == Region::interior; ++group, output += L) {
    const auto* first = lanes_of(table.first[group]);
    const auto* weights = in_register(lanes_of(table.weight[group * Taps]));
    Real sums[L];
    STN_EACH_LANE
    for (int lane = 0; lane < L; ++lane) {
      sums[lane] = taps.sum(image + first[lane],
                            [&](int tap) STN_LAMBDA { return weights[tap * L + lane]; });
    }
    transpose(sums);
    E* to = output;
    STN_EACH_LANE
    for (int k = 0; k < L; ++k, to = in_register(to + stride)) store(to, sums[k]);
  }
  return group;
}

// One vector of channels goes over the whole patch before the next. Planes that are a power of two
// apart share a set of the cache, which could not hold a line of every one.
template <class E, class Real>
void gather_planes_as(const Walk<Real>& walk, const Fill& fill, const Image& output) {
  constexpr int L = kLanes<Real>;
  const Patch& patch = walk.patch;
  const auto* image = walk.template channel<ScalarOf<Real>>(0);
  const int64_t stride = output.channel_stride;
  const int planes = int(smaller<int64_t>(output.channels, L)), taps = walk.pattern.taps;
  const int groups = patch.groups_per_row<Real>();
  const int whole = planes == L && (taps == 1 || taps == 4) ? patch.length / L : 0;
  for_each_block(output.channels, L, [&](int64_t c) {
    for (int row = 0, first = 0; row < patch.rows; ++row, first += groups) {
      for (int group = first; group < first + groups;) {
        const int done = (group - first) * L;
        E* to = plane_of<E>(output, patch.item, c) + patch.first + row * patch.row_step + done;
        if (group < first + whole && walk.table.region[group] == Region::interior) {
          visit_constant<1, 4>(taps, [&](auto few) {
            group = gather_interior_planes<few>(walk, group, first + whole, image + c, to, stride);
          });
          continue;
        }
        Real sums[L];
        sum_group(walk, group++, fill, image, c, sums);
        transpose(sums);
        STN_EACH_LANE
        for (int k = 0; k < L; ++k) {
          if (k < planes) store_some(to + k * stride, sums[k], patch.length - done);
        }
      }
    }
  });
}

template <class V, class E, class Real>
void correlate_as(const Walk<Real>& walk, const Image& upstream, Real* by_tap) {
  using Scalar = ScalarOf<Real>;
  constexpr int L = kLanes<Real>, W = kLanes<V>;
  const int groups = walk.patch.template groups<Real>(), taps = walk.pattern.taps;
  const int64_t channels = upstream.channels;
  const int pitch =
      int(smaller<int64_t>(kBlockElements / (groups * L) / W * W, round_up<int64_t>(channels, W)));
  alignas(Real) Scalar block[kBlockElements];
  std::memset(by_tap, 0, groups * taps * sizeof(Real));
  for (int64_t next = 0; next < channels; next += pitch) {
    // The last vector overlaps the one before or overhangs the pixel, and those lanes are masked.
    const int64_t begin = larger<int64_t>(smaller(next, channels - W), 0);
    const int count = int(smaller<int64_t>(pitch, channels - begin));
    const int fresh = int(smaller<int64_t>(pitch, channels - next));
    const int whole = fresh / W * W, last = larger(count - W, 0);
    const V lane_channel = lane_numbers<V>() + Scalar(last);
    const auto is_new =
        lane_channel >= Scalar(count - fresh + whole) && lane_channel < Scalar(count);
    read_patch<Real>(upstream, walk.patch, begin, count, {block, kDtypeOf<Scalar>, pitch, 1, true});
    const E* image = walk.template channel<E>(begin);
    for (int group = 0; group < groups; ++group) {
      const Region region = walk.table.region[group];
      if (region == Region::outside) continue;
      const Scalar* factors = block + group * L * pitch;
      for (int tap = 0; tap < taps; ++tap) {
        V sums[L] = {};
        const auto add = [&](int c) STN_LAMBDA {
          read_tap<V>(walk, region == Region::interior, group, tap, image + c,
                      [&](int lane, V pixels) STN_LAMBDA {
                        sums[lane] += load<V>(factors + lane * pitch + c) * pixels;
                      });
        };
        if (whole < fresh) {
          add(last);
          STN_EACH_LANE
          for (V& sum : sums) sum = is_new ? sum : V{};
        }
        for (int c = 0; c < whole; c += W) add(c);
        by_tap[group * taps + tap] += lane_sums<Real>(sums);
      }
    }
  }
}

}  // namespace

template <class Real>
bool AcrossChannels<Real>::suits(const Image& input) {
  const bool has_kernel = std::is_same_v<Real, Floats> || input.dtype == Dtype::float64;
  return input.channel_stride == 1 && has_kernel && !is_label(input.dtype);
}

template <class Real>
bool AcrossChannels<Real>::is_safe(const Walk<Real>& walk) {
  const Image& input = walk.input;
  const int64_t overhang = kLanes<Short<ScalarOf<Real>>> - input.channels;
  const int64_t after_image = (input.batch - 1 - walk.image) * input.batch_stride;
  return walk.table.extent.end + overhang <= input.plane_extent() + after_image;
}

template <class Real>
void AcrossChannels<Real>::gather(const Walk<Real>& walk, const Fill& fill, const Image& output) {
  visit_types<Real>(walk.input,
                    [&]<class E, class V>(E, V) { gather_as<V, E>(walk, fill, output); });
}

template <class Real>
void AcrossChannels<Real>::gather_planes(const Walk<Real>& walk, const Fill& fill,
                                         const Image& output) {
  visit_own_element<ScalarOf<Real>>(output.dtype,
                                    [&]<class E>(E) { gather_planes_as<E>(walk, fill, output); });
}

template <class Real>
void AcrossChannels<Real>::correlate(const Walk<Real>& walk, const Image& upstream,
                                     PerTap<Real>& by_tap) {
  visit_types<Real>(walk.input, [&]<class E, class V>(E, V) {
    // Bytes have no gradient.
    if constexpr (sizeof(E) > 1) correlate_as<V, E>(walk, upstream, by_tap);
  });
}

template struct AcrossChannels<Floats>;
template struct AcrossChannels<Doubles>;

}  // namespace stnkit

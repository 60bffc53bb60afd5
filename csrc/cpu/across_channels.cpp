// A channel in each lane, for images whose channels are adjacent. A group's points each keep a sum
// of their own, so that their loads overlap. Bound by one load of pixels for each tap and vector.
#include "cpu/walks.h"

namespace stnkit {
namespace {

// Calls visit(element, vector) with the widest vector that a pixel fills, or else the narrowest.
template <class Real, class Visit>
void visit_types(const Image& input, Visit visit) {
  if constexpr (std::is_same_v<Real, Doubles>) {
    input.channels >= kLanes<Real> ? visit(double{}, Real{}) : visit(double{}, Short<double>{});
  } else {
    visit_element<float>(input.dtype, [&](auto element) {
      input.channels >= kLanes<Real> ? visit(element, Real{}) : visit(element, Short<float>{});
    });
  }
}

// Calls visit(lane, pixels) with a vector of channels from `image` on, for one tap of a group.
template <class V, class Real, class E, class Visit>
STN_INLINE void read_tap(const Walk<Real>& walk, bool interior, int group, int tap, const E* image,
                         Visit visit) {
  static constexpr E kZeros[kLanes<V>] = {};
  if (interior) {
    const E* pixel = image + walk.pattern.offset[tap];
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

// The usual cases, of an interior group with one tap or four. A point's weights then stay in
// registers over all its channels, which must fill a vector.
template <int Taps, class Real, class E>
STN_APART void gather_by_point(const Walk<Real>& walk, int group, int count, const E* image,
                               int64_t channels, E* to) {
  constexpr int L = kLanes<Real>;
  const auto* first = lanes_of(walk.table.first[group]);
  const auto* weights = lanes_of(walk.table.weight[group * Taps]);
  int64_t offset[Taps];
  STN_UNROLL
  for (int tap = 0; tap < Taps; ++tap) offset[tap] = walk.pattern.offset[tap];
  for (int lane = 0; lane < count; ++lane, to += channels) {
    const E* pixel = image + first[lane];
    Real weight[Taps];
    STN_UNROLL
    for (int tap = 0; tap < Taps; ++tap) weight[tap] = broadcast<Real>(weights[tap * L + lane]);
    const auto sum_at = [&](int64_t c) STN_LAMBDA {
      const E* part = in_register(pixel + c);
      Real sum = weight[0] * load<Real>(part);
      STN_UNROLL
      for (int tap = 1; tap < Taps; ++tap) sum += weight[tap] * load<Real>(part + offset[tap]);
      store(to + c, sum);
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
  E* item = static_cast<E*>(output.data) + walk.patch.item * output.batch_stride;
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
      STN_EACH_LANE
      for (V& sum : sums) sum = -V{};
      const auto add_taps = [&](bool interior) STN_LAMBDA {
        for (int tap = 0; tap < taps; ++tap) {
          const auto* weight = lanes_of(table.weight[group * taps + tap]);
          read_tap<V>(walk, interior, group, tap, image + c,
                      [&](int lane, V pixels) STN_LAMBDA { sums[lane] += weight[lane] * pixels; });
        }
      };
      if (region == Region::interior) {
        add_taps(true);
      } else {
        if (region == Region::edge) add_taps(false);
        const V fills = !fill.data ? V{} : each_lane<V>([&](int i) STN_LAMBDA {
          return fill_of<ScalarOf<V>>(fill, output.dtype, smaller(c + i, channels - 1));
        });
        const auto* weight = lanes_of(table.fill_weight[group]);
        STN_EACH_LANE
        for (int lane = 0; lane < L; ++lane) {
          sums[lane] += weighted_fill(broadcast<V>(weight[lane]), fills);
        }
      }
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

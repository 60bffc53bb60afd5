// Moves bits, and so serves labels too. A point is in each lane, and constants are blended in with
// no branch. Bound by a load for each element.
#include "cpu/picks.h"

#include <algorithm>

#include "cpu/runs.h"

namespace stnkit {
namespace {

template <class Bits>
struct Constants {
  Bits fill = 0, undefined = 0;

  Constants() = default;
  Constants(const Fill& fills, Dtype dtype, int64_t c) {
    if (is_label(dtype)) {
      if (fills.data) fill = static_cast<const Bits*>(fills.data)[c * fills.stride];
      return;
    }
    visit_element<double>(dtype, [&]<class E>(E) {
      if constexpr (sizeof(E) == sizeof(Bits)) {
        E values[2];
        store(values, fill_of<double>(fills, dtype, c));
        store(values + 1, double(NAN));
        fill = bits_as<Bits>(values[0]);
        undefined = bits_as<Bits>(values[1]);
      }
    });
  }
};

// Planes that share one visit to the offsets. More could overflow a set of the cache.
constexpr int kMostChannels = 4;

// A few channels of a patch, from its first row on. Steps count elements.
template <class Real, class Bits>
struct Channels {
  using Word = std::conditional_t<sizeof(Bits) == 8, int64_t, int32_t>;
  using Index = IntegerOf<ScalarOf<Real>>;
  static constexpr int W = std::min(kLanes<Real>, kLanes<Vector<Word>>);
  using V = Vector<Word, W>;

  const Bits* input;
  Bits* output;
  int count;
  int64_t input_row, input_channel, output_row, output_channel, output_point;
  Constants<Bits> constants[kMostChannels];

  static STN_INLINE void write(Bits* to, V words) {
    if constexpr (sizeof(Bits) >= 4) {
      store_bits(to, words);
    } else {
      store_narrowed(to, words);
    }
  }

  // Calls visit(read, its output) for each W points, where read(c) is a vector of one channel.
  template <int kPointStep, bool kHasConstants, class Visit>
  STN_INLINE void for_each_vector(Patch patch, const Picks<Real>& picks, Visit visit) const {
    const Channels own = *this;
    const int pitch = patch.groups_per_row<Real>() * kLanes<Real>;
    for (int row = 0; row < patch.rows; ++row) {
      const Index* offsets = lanes_of(*picks.offset) + row * pitch;
      const Index* kinds = lanes_of(*picks.kind) + row * pitch;
      for_each_block(patch.length, W, [&](int64_t first) STN_LAMBDA {
        int64_t held[W];
        STN_EACH_LANE
        for (int lane = 0; lane < W; ++lane) held[lane] = offsets[first + lane];
        const V kind = __builtin_convertvector(load_bits<Vector<Index, W>>(kinds + first), V);
        const auto read = [&](int c) STN_LAMBDA {
          const Bits* plane = in_register(own.input + row * own.input_row + c * own.input_channel);
          const V pixels = each_lane<V>([&](int lane) STN_LAMBDA { return plane[held[lane]]; });
          if constexpr (!kHasConstants) return pixels;
          return ((kind == picks.kPixel) & pixels) |
                 ((kind == picks.kFill) & Word(own.constants[c].fill)) |
                 ((kind == picks.kUndefined) & Word(own.constants[c].undefined));
        };
        visit(read, own.output + row * own.output_row +
                        first * (kPointStep ? kPointStep : own.output_point));
      });
    }
  }

  // N is the channels of a pixel, or 0 for several planes.
  template <int N, bool kHasConstants>
  STN_APART void copy_vectors(const Patch& patch, const Picks<Real>& picks) const {
    const int64_t planes = count, step = output_channel;
    for_each_vector<N ? N : 1, kHasConstants>(patch, picks, [&](auto read, Bits* to) STN_LAMBDA {
      if constexpr (N <= 1) {
        for (int c = 0; c < (N ? 1 : planes); ++c, to += step) write(to, read(c));
      } else {
        V lines[N];
        STN_UNROLL
        for (int c = 0; c < N; ++c) lines[c] = read(c);
        write(to, mixed<0>(lines));
        write(to + W, mixed<1>(lines));
        if constexpr (N == 3) write(to + 2 * W, mixed<2>(lines));
      }
    });
  }

  STN_APART void copy_elements(const Patch& patch, const Picks<Real>& picks) const {
    const int length = smaller(patch.length, W);
    for_each_vector<0, true>(patch, picks, [&](auto read, Bits* to) STN_LAMBDA {
      for (int c = 0; c < count; ++c) {
        Bits elements[W];
        write(elements, read(c));
        copy_lanes<W>(to + c * output_channel, elements, length, output_point);
      }
    });
  }

  void copy(const Patch& patch, const Picks<Real>& picks) const {
    if (patch.length < W || output_point > 3) return copy_elements(patch, picks);
    visit_constant<0, 1, 2, 3>(count == output_point ? count : 0, [&](auto n) {
      // Interleaving costs more than blending does.
      picks.has_constants ? copy_vectors<n, true>(patch, picks)
                          : copy_vectors<n, (n > 1)>(patch, picks);
    });
  }
};

}  // namespace

template <class Real>
void copy_picks(const Patch& patch, const Picks<Real>& picks, const Image& input, int64_t image,
                const Fill& fill, const Image& output) {
  const int64_t stride = point_stride(output);
  visit_bits(output.dtype, [&]<class Bits>(Bits) {
    for (int64_t first = 0; first < output.channels; first += kMostChannels) {
      Channels<Real, Bits> channels{
          .input = plane_of<const Bits>(input, image, first),
          .output = plane_of<Bits>(output, patch.item, first) + patch.first * stride,
          .count = int(smaller<int64_t>(kMostChannels, output.channels - first)),
          .input_row = patch.stacked ? input.batch_stride : 0,
          .input_channel = input.channel_stride,
          .output_row = patch.stacked ? output.batch_stride : patch.row_step * stride,
          .output_channel = output.channel_stride,
          .output_point = stride};
      for (int c = 0; picks.has_constants && c < channels.count; ++c) {
        channels.constants[c] = {fill, output.dtype, first + c};
      }
      channels.copy(patch, picks);
    }
  });
}

template void copy_picks(const Patch&, const Picks<Floats>&, const Image&, int64_t, const Fill&,
                         const Image&);
template void copy_picks(const Patch&, const Picks<Doubles>&, const Image&, int64_t, const Fill&,
                         const Image&);

}  // namespace stnkit

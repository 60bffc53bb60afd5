// Copies bits, so that labels, NaNs and signed zeros arrive as they were. A task makes some rows of
// the target, and a row that repeats the one before is copied whole. Bound by the target's memory.
#include "cpu/resize_nearest.h"

#include "cpu/elements.h"
#include "cpu/memory.h"
#include "cpu/resize_plan.h"
#include "cpu/threads.h"

namespace stnkit {
namespace {

constexpr int64_t kTaskElements = 16 << 10;

int64_t input_of(const Bands& bands, int64_t output) {
  return is_identity(bands) ? output : smaller(bands.span(output).first, bands.columns - 1);
}

// A pixel of `depth` channels, from each of `count` offsets.
template <class Bits>
void pick(const Bits* from, const int64_t* offsets, int64_t count, int64_t depth,
          int64_t channel_stride, Bits* to) {
  const auto each_channel = [&](auto channels) STN_LAMBDA {
    _Pragma("GCC unroll 4") for (int64_t x = 0; x < count; ++x) {
      const Bits* pixel = from + offsets[x];
      for (int64_t c = 0; c < channels; ++c) to[x * channels + c] = pixel[c * channel_stride];
    }
  };
  const int64_t bytes = depth * sizeof(Bits);
  const auto each_block = [&](auto width) STN_LAMBDA {
    for (int64_t x = 0; x < count; ++x) {
      const auto* pixel = reinterpret_cast<const std::byte*>(from + offsets[x]);
      auto* target = reinterpret_cast<std::byte*>(to + x * depth);
      for_each_block(bytes, width,
                     [&](int64_t i) STN_LAMBDA { std::memcpy(target + i, pixel + i, width); });
    }
  };
  if (depth == 1) return each_channel(Constant<1>{});
  if (depth == 2) return each_channel(Constant<2>{});
  if (depth == 3) return each_channel(Constant<3>{});
  if (channel_stride != 1) return each_channel(depth);
  if (bytes >= kVectorBytes) return each_block(Constant<kVectorBytes>{});
  bytes >= 16 ? each_block(Constant<16>{}) : each_block(Constant<4>{});
}

template <class Bits>
void pick_all(const Bands (&bands)[kMaxRank], const Image& source, const Image& target,
              const int64_t* offsets) {
  const int64_t depth = target.channel_stride == 1 ? target.channels : 1;
  const int64_t planes = target.channels / depth, width = target.size[0];
  const int64_t rows = target.batch * planes * target.size[2] * target.size[1];
  const int64_t piece = smaller(width, divide_up(kTaskElements, depth)),
                pieces = divide_up(width, piece);
  const int64_t rows_per_task = divide_up(kTaskElements, piece * depth);
  const int64_t tasks = divide_up(rows, rows_per_task) * pieces;
  const bool keeps_rows = is_identity(bands[0]) && source.stride[0] == depth &&
                          (depth == 1 || source.channel_stride == 1);
  for_each_task(workers_for(0.5 * target.elements()), tasks, [&](int, int64_t task) {
    const int64_t x = task % pieces * piece, count = smaller(piece, width - x);
    const int64_t begin = task / pieces * rows_per_task, end = smaller(begin + rows_per_task, rows);
    const Bits *slice = nullptr, *previous = nullptr;
    for (int64_t row = begin, y = begin % target.size[1]; row < end; ++row) {
      if (y == 0 || row == begin) {
        const int64_t z = row / target.size[1] % target.size[2];
        const int64_t plane = row / target.size[1] / target.size[2];
        slice = static_cast<const Bits*>(source.data) + plane / planes * source.batch_stride +
                plane % planes * source.channel_stride + input_of(bands[2], z) * source.stride[2];
      }
      const Bits* from = slice + input_of(bands[1], y) * source.stride[1];
      Bits* to = static_cast<Bits*>(target.data) + (row * width + x) * depth;
      if (keeps_rows || from == previous) {
        std::memcpy(to, keeps_rows ? from + x * depth : to - width * depth,
                    count * depth * sizeof(Bits));
      } else {
        pick(from, offsets + x, count, depth, source.channel_stride, to);
      }
      previous = from;
      if (++y == target.size[1]) y = 0;
    }
  });
}

}  // namespace

void resize_nearest(const Bands (&bands)[kMaxRank], const Image& source, const Image& target,
                    Launch& launch) {
  Temporaries temporaries(launch.scratch);
  int64_t* offsets = temporaries.take<int64_t>(target.size[0]);
  if (!temporaries.enough()) return;
  for (int64_t x = 0; x < target.size[0]; ++x)
    offsets[x] = input_of(bands[0], x) * source.stride[0];
  visit_bits(source.dtype,
             [&]<class Bits>(Bits) { pick_all<Bits>(bands, source, target, offsets); });
}

}  // namespace stnkit

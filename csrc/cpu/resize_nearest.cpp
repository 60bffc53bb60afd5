// Copies bits, so that labels, NaNs and signed zeros arrive as they were. A task makes some rows of
// the target, and a row that repeats the one before is copied whole. Bound by the target's memory.
#include "cpu/resize_nearest.h"

#include <algorithm>

#include "cpu/elements.h"
#include "cpu/memory.h"
#include "cpu/resize_plan.h"
#include "cpu/threads.h"

namespace stnkit {
namespace {

constexpr int64_t kTaskElements = 16 << 10;
constexpr int64_t kShortRow = 16, kLongestJoinedRow = 8 << 10;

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
      for_each_block(bytes, width, [&](int64_t i) STN_LAMBDA {
        store_bits(target + i, load_bits<Vector<uint8_t, width>>(pixel + i));
      });
    }
  };
  if (depth == 1) return each_channel(Constant<1>{});
  if (depth == 2) return each_channel(Constant<2>{});
  if (depth == 3) return each_channel(Constant<3>{});
  if (channel_stride != 1) return each_channel(depth);
  if (bytes >= kVectorBytes) return each_block(Constant<kVectorBytes>{});
  bytes >= 16 ? each_block(Constant<16>{}) : each_block(Constant<4>{});
}

// Where a row of 32-bit elements is enlarged, each vector of it is a permutation of one load.
class Windows {
  using Words = Vector<int32_t>;
  static constexpr int L = kLanes<Words>;

 public:
  Windows(const Image& source, const Image& target, const int64_t* offsets, int64_t width)
      : width_(width) {
    usable_ = kPermutes<Words> && size_of(source.dtype) == 4 && source.stride[0] == 1 &&
              source.size[0] >= L && target.stride[0] == 1 && width_ == target.size[0] &&
              width_ >= L && width_ <= kWidest && target.elements() >= 8 * width_;
    if (!usable_) return;
    int block = 0;
    for_each_block(width_, L, [&](int64_t x) {
      start_[block] = smaller(offsets[x], source.size[0] - L);
      for (int lane = 0; lane < L; ++lane) {
        const int64_t place = offsets[x + lane] - start_[block];
        usable_ &= place >= 0 && place < L;
        lanes_[block][lane] = int32_t(place);
      }
      ++block;
    });
  }

  bool usable() const { return usable_; }

  void pick(const void* from, void* to) const {
    int block = 0;
    for_each_block(width_, L, [&](int64_t x) STN_LAMBDA {
      const Words window = load_bits<Words>(static_cast<const int32_t*>(from) + start_[block]);
      store_bits(static_cast<int32_t*>(to) + x, permute(window, lanes_[block++]));
    });
  }

 private:
  static constexpr int kWidest = 4096;
  static_assert(kWidest <= kTaskElements, "a task must make whole rows");

  int64_t width_;
  bool usable_;
  int64_t start_[kWidest / L];
  Words lanes_[kWidest / L];
};

// Where in the source each of the target's places along x, y, z and the planes lies. A plane is a
// channel, unless those are interleaved. A short row costs more than its pixels, so it takes in the
// axes after it, which are left with one place.
struct Places {
  static constexpr int kAxes = kMaxRank + 1;

  int64_t depth;                      // interleaved channels
  int64_t size[kAxes], count[kAxes];  // before and after joining
  int64_t* offsets[kAxes];

  Places(const Image& target, Temporaries& temporaries)
      : depth(target.channel_stride == 1 ? target.channels : 1),
        size{target.size[0], target.size[1], target.size[2], target.channels / depth} {
    std::copy_n(size, kAxes, count);
    for (int a = 1; a < kAxes; ++a) {
      if (count[0] * depth >= kShortRow || count[0] * size[a] > kLongestJoinedRow) break;
      count[0] *= size[a];
      count[a] = 1;
    }
    for (int a = 0; a < kAxes; ++a) offsets[a] = temporaries.take<int64_t>(count[a]);
  }

  void find(const Bands (&bands)[kMaxRank], const Image& source) {
    const auto offset_of = [&](int a, int64_t i) {
      return a < kMaxRank ? input_of(bands[a], i) * source.stride[a] : i * source.channel_stride;
    };
    int64_t width = size[0];
    for (int a = 0; a < kAxes; ++a) {
      if (a == 0 || count[a] == size[a]) {
        for (int64_t i = 0; i < size[a]; ++i) offsets[a][i] = offset_of(a, i);
        continue;
      }
      offsets[a][0] = 0;
      for (int64_t i = size[a] - 1; i >= 0; --i) {
        const int64_t shift = offset_of(a, i);
        for (int64_t x = 0; x < width; ++x) offsets[0][i * width + x] = offsets[0][x] + shift;
      }
      width *= size[a];
    }
  }
};

template <class Bits>
void pick_all(const Bands (&bands)[kMaxRank], const Image& source, const Image& target,
              const Places& places) {
  const int64_t *offsets = places.offsets[0], *row_offsets = places.offsets[1];
  const int64_t *slice_offsets = places.offsets[2], *plane_offsets = places.offsets[3];
  const int64_t depth = places.depth, width = places.count[0], height = places.count[1];
  const int64_t slices = places.count[2], planes = places.count[3];
  const int64_t rows = target.batch * planes * slices * height;
  const int64_t piece = smaller(width, divide_up(kTaskElements, depth)),
                pieces = divide_up(width, piece);
  const int64_t rows_per_task = divide_up(kTaskElements, piece * depth);
  const int64_t tasks = divide_up(rows, rows_per_task) * pieces;
  const bool keeps_rows = is_identity(bands[0]) && width == target.size[0] &&
                          source.stride[0] == depth && (depth == 1 || source.channel_stride == 1);
  const Windows windows(source, target, offsets, width);
  // Pixels that are far apart each cost a cache line, and a short row costs more than its pixels.
  const double bytes_read = depth > 1 ? 0 : smaller(bands[0].rate() * sizeof(Bits), 64.0);
  const double cycles = target.elements() * (0.5 + bytes_read / 16) + 20.0 * rows;
  for_each_task(workers_for(cycles), tasks, [&](int, int64_t task) {
    const int64_t x = task % pieces * piece, count = smaller(piece, width - x);
    const int64_t begin = task / pieces * rows_per_task, end = smaller(begin + rows_per_task, rows);
    int64_t y = begin % height, z = begin / height % slices;
    int64_t plane = begin / height / slices % planes, item = begin / height / slices / planes;
    // A call to memcpy costs more than picking a short row again.
    const bool is_long = count * depth >= 32;
    const Bits* previous = nullptr;
    for (int64_t row = begin; row < end; ++row) {
      const Bits* from = static_cast<const Bits*>(source.data) + item * source.batch_stride +
                         plane_offsets[plane] + slice_offsets[z] + row_offsets[y];
      Bits* to = static_cast<Bits*>(target.data) + (row * width + x) * depth;
      if (is_long && (keeps_rows || from == previous)) {
        std::memcpy(to, keeps_rows ? from + x * depth : to - width * depth,
                    count * depth * sizeof(Bits));
      } else if (windows.usable()) {
        windows.pick(from, to);
      } else {
        pick(from, offsets + x, count, depth, source.channel_stride, to);
      }
      previous = from;
      if (++y == height) y = 0, ++z;
      if (z == slices) z = 0, ++plane;
      if (plane == planes) plane = 0, ++item;
    }
  });
}

}  // namespace

void resize_nearest(const Bands (&bands)[kMaxRank], const Image& source, const Image& target,
                    Launch& launch) {
  bool is_copy =
      source.batch_stride == target.batch_stride && source.channel_stride == target.channel_stride;
  for (int a = 0; a < kMaxRank; ++a) {
    is_copy &= is_identity(bands[a]) && source.stride[a] == target.stride[a];
  }
  if (is_copy) {
    return for_each_piece(target.elements() * size_of(target.dtype),
                          [&](int64_t first, int64_t bytes) {
                            std::memcpy(static_cast<std::byte*>(target.data) + first,
                                        static_cast<const std::byte*>(source.data) + first, bytes);
                          });
  }
  Temporaries temporaries(launch.scratch);
  Places places(target, temporaries);
  if (!temporaries.enough()) return;
  places.find(bands, source);
  visit_bits(source.dtype,
             [&]<class Bits>(Bits) { pick_all<Bits>(bands, source, target, places); });
}

}  // namespace stnkit

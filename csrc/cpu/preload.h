// A warp reads its input in an order that no prefetcher foresees, and each cache miss then costs
// memory's full latency. Reading ahead in address order fetches the same lines several times
// faster.
#pragma once

#include "cpu/tap_table.h"

namespace stnkit {

// One worker's record of the part of an image that it has brought into the cache.
class alignas(64) Preload {
 public:
  // `sharers` workers divide each item's points among them.
  Preload(const Image& input, const Image& points, int64_t sharers)
      : input_(input), interleaved_(input.channel_stride == 1) {
    const int64_t depth = interleaved_ ? input.channels : 1;
    const bool pays = input.elements() * size_of(input.dtype) > kCachedBytes &&
                      kPixelsPerPoint * points.pixels() * depth >= input.plane_extent();
    allowance_per_item_ = pays ? kPixelsPerPoint * points.pixels() * depth / sharers : 0;
  }

  void cover(int64_t item, int64_t image, Extent needed) {
    if (item != item_) item_ = item, allowance_ = allowance_per_item_, loaded_ = {0, 0};
    if (needed.size() <= 0 || allowance_ == 0) return;
    if (needed.begin > loaded_.end || needed.end < loaded_.begin) {
      loaded_ = {needed.begin, needed.begin};
    }
    const int64_t stretch = kStretchBytes / size_of(input_.dtype);
    if (needed.begin < loaded_.begin) {
      const int64_t begin = larger<int64_t>(smaller(needed.begin, loaded_.begin - stretch), 0);
      if (read(image, {begin, loaded_.begin})) loaded_.begin = begin;
    }
    if (needed.end > loaded_.end) {
      const int64_t end = smaller(larger(needed.end, loaded_.end + stretch), input_.plane_extent());
      if (read(image, {loaded_.end, end})) loaded_.end = end;
    }
  }

 private:
  static constexpr int64_t kCachedBytes = 4 << 20;    // an input this small is likely there already
  static constexpr int64_t kRetainedBytes = 8 << 20;  // more would be gone before it was used
  static constexpr int64_t kStretchBytes = 16 << 10;
  static constexpr int kPixelsPerPoint = 4;  // sparser points would leave most lines unused
  static constexpr int kStreams = 4, kLineBytes = 64;

  bool read(int64_t image, Extent extent) {
    const int64_t planes = interleaved_ ? 1 : input_.channels;
    const int64_t bytes = extent.size() * size_of(input_.dtype);
    if (extent.size() > allowance_ || bytes * planes > kRetainedBytes) return false;
    allowance_ -= extent.size();
    // Several streams at once keep more lines in flight than one.
    const int64_t part = bytes / kStreams;
    for (int64_t c = 0; c < planes; ++c) {
      const int64_t offset = image * input_.batch_stride + c * input_.channel_stride + extent.begin;
      const auto* from =
          static_cast<const volatile char*>(advanced(input_.data, input_.dtype, offset));
      for (int64_t i = 0; i < part; i += kLineBytes) {
        STN_UNROLL
        for (int stream = 0; stream < kStreams; ++stream) (void)char(from[stream * part + i]);
      }
    }
    return true;
  }

  const Image& input_;
  bool interleaved_;
  int64_t allowance_per_item_, allowance_ = 0, item_ = -1;
  Extent loaded_{};
};

}  // namespace stnkit

// Fetching tensors into L2 a little ahead of the blocks that read them.
//
// Blocks start in the order of their numbers, and together pass through a dense tensor at an even
// pace. So each asks for the share of a later block, whatever the shape of that block's tile.
// Memory then streams while the threads compute, and their loads wait only for L2. That suits
// blocks which read all that they need at once: what waits in L2 for long is evicted and fetched
// twice.
#pragma once

#include "cuda/runtime.cuh"

namespace stnkit {

// Starts fetching a run of bytes into L2. Only GPUs with a copy engine to do it take the hint.
STN_DEVICE void prefetch_run(const void* start, int bytes) {
#if __CUDA_ARCH__ >= 900
  const int before = uint64_t(start) % kVectorBytes, whole = (before + bytes) & -kVectorBytes;
  if (whole > 0)
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(uint64_t(start) - before),
                 "r"(whole));
#endif
}

class Lookahead {
 public:
  Lookahead() = default;
  // It runs `lead_bytes` ahead. Blocks that live longer do best with less.
  explicit Lookahead(int64_t blocks, int lead_bytes = 3 << 20)
      : blocks_(blocks <= INT32_MAX / 2 ? blocks : 0), lead_bytes_(lead_bytes) {}

  // The blocks make `passes` equal runs, each of which reads the next of the image's planes side
  // by side.
  void add(const Image& image, int64_t passes = 1) {
    const int64_t bytes = image.elements() * size_of(image.dtype);
    if (!blocks_ || !image.data || !image.is_dense()) return;
    if (bytes < kLeastBytes || bytes / blocks_ > kMostBytes) return;
    const int64_t all_planes = image.batch * image.channels;
    const bool apart =
        image.channel_stride > 1 && all_planes % passes == 0 && all_planes <= 4 * passes;
    Stream& stream = streams_[count_++];
    stream = {static_cast<const char*>(image.data), bytes / (apart ? all_planes : 1),
              Divisor::of(blocks_ / (apart ? passes : 1)), apart ? int(all_planes / passes) : 1};
    stream.share = divide_up<int64_t>(stream.plane_bytes, stream.blocks.value);
    block_bytes_ += stream.share * stream.planes;
    lead_ = divide_up<int64_t>(lead_bytes_, block_bytes_);
  }

  // The whole block calls this once. `first_z` is the blockIdx.z that earlier launches reached.
  STN_DEVICE void fetch(int first_z = 0) const {
    fetch_share([&] {
      return ((first_z + blockIdx.z) * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x + lead_;
    });
  }

  // Fetches the share of the block whose number is `number()`, if there is one.
  template <class Number>
  STN_DEVICE void fetch_share(Number number) const {
    // The last warp has the least else to do.
    const unsigned which = blockDim.x - 1 - threadIdx.x;
    if (which >= count_) return;
    int pass = number();
    if (unsigned(pass) >= blocks_) return;
    const Stream& stream = streams_[which];
    const int64_t start = int64_t(stream.blocks.peel(pass)) * stream.share;
    const int bytes = smaller<int64_t>(stream.share, stream.plane_bytes - start);
    const char* at = stream.data + int64_t(pass) * stream.planes * stream.plane_bytes + start;
    _Pragma("unroll 1") for (int left = stream.planes; left; --left, at += stream.plane_bytes)
        prefetch_run(at, bytes);
  }

 private:
  static constexpr int64_t kLeastBytes = 1 << 19;
  static constexpr int64_t kMostBytes = 1 << 17;  // of one tensor, to a block

  struct Stream {
    const char* data;
    int64_t plane_bytes;
    Divisor blocks;  // in a pass
    int planes;      // likewise
    int share;       // a block's bytes of each plane
  };

  Stream streams_[3];
  int count_ = 0, blocks_ = 0, lead_bytes_ = 0, block_bytes_ = 0, lead_ = 0;
};

}  // namespace stnkit

// How the general sampling kernels deal a call's points and channels to threads.
//
// Each thread places the stencil of one point. Where several lanes share a point's channels, the
// warp then serves its points in turns, so that placing is not repeated in every lane. Large items
// are covered in tiles, and small ones are laid end to end so that no thread idles.
#pragma once

#include "cuda/tiling.cuh"

namespace stnkit {

// What a kernel does with a point's channels.
struct Duty {
  int width = 1;      // channels to a load
  bool adds = false;  // it adds them to the taps
  // It makes a grid's gradient, which is one thread's to write, so they must stay in one block.
  bool sums_channels = false;
  bool sums_points = false;  // it makes theta's gradient, which it sums in a block or a warp
};

struct Deal {
  Tiling tiling;  // its lanes place the same point
  int width;      // channels to a load
  int lane_bits;  // of the threads that share a point's channels
  int turn_bits;
  bool prefetches;
  int matrices;  // the most that a block needs

  bool end_to_end;
  Divisor per_item, by_size[kMaxRank - 1];  // points, with any that are added for padding
  int items;                                // in this launch

  // For a kernel that reads `image` through stencils, and walks `points` pixel by pixel.
  static Deal of(const Sampling& sampling, const Image& image, const Image& points,
                 const Duty& duty);

  int64_t blocks_per_item() const { return end_to_end ? 1 : tiling.blocks_per_item(); }
};

// Tiles keep neighbours together in L1, which is worth some overhang.
bool tiles_pay(const Sampling& sampling, const Image& points, const Tiling& tiling);

// The channels that one load of `image` brings.
int load_width(const Sampling& sampling, const Image& image);

// How many threads should share a pixel's channels.
int lanes_for_reading(const Image& image, const Image& points, int width);

// Launches a kernel whose arguments are a Deal, in as many parts as the batch needs.
template <class Arguments>
void enqueue_dealt(void (*kernel)(Arguments), const Launch& launch, Arguments call,
                   size_t shared_bytes) {
  if (!call.end_to_end) return enqueue_tiled(kernel, launch, call, shared_bytes);
  Tiling& tiling = call.tiling;
  const int64_t threads = int64_t(call.per_item.value) * tiling.lanes, most = (1 << 30) / threads;
  for (tiling.first_item = 0; tiling.first_item < tiling.items; tiling.first_item += most) {
    call.items = smaller(most, tiling.items - tiling.first_item);
    enqueue(kernel, dim3(blocks_for(call.items * threads), tiling.groups), kBlock, launch, call,
            shared_bytes);
  }
}

}  // namespace stnkit

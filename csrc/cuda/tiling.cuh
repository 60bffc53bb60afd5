// How the pixels and channels of a batch are dealt out to threads.
//
// A block covers a tile of one item. The bits of a thread's number are fields: its lane among the
// threads that share a pixel's channels, its pixel within the warp's patch, and the patch within
// the tile. Patches are compact so that a rotated one still touches few cache lines. A thread then
// takes several steps along one axis, which spreads the cost of setting up.
#pragma once

#include "cuda/runtime.cuh"

namespace stnkit {

// What a kernel asks for. Each wish is cut down to what the image has room for.
struct TilingWish {
  int lanes = 1;            // threads per pixel, a power of two up to 32
  int patch_width = kWarp;  // pixels along x in a warp
  int tile_width = kWarp;
  int steps = 1;
  int least_steps = 1;         // fewer than `steps` are taken when the GPU would not be full
  int64_t group_channels = 0;  // channels per block, or 0 for all
};

struct Tiling {
  struct Field {
    int shift, mask;  // the shift leaves the field at its place in the pixel's number
    STN_DEVICE int of(int thread) const { return thread >> shift & mask; }
  };

  int threads, lanes, lane_bits, steps;
  Field in_patch[kMaxRank], in_tile[kMaxRank];
  int tile[kMaxRank], step[kMaxRank];
  int64_t size[kMaxRank];
  Divisor tiles_along[kMaxRank - 1];
  int64_t tiles, groups, items;
  int64_t channels;
  int group_channels, last_group_channels;
  int64_t first_item;  // of this launch

  static Tiling of(const Image& image, const TilingWish& wish);

  int64_t blocks_per_item() const { return tiles * groups; }

  STN_DEVICE int64_t item() const { return first_item + blockIdx.z; }
  STN_DEVICE int lane() const { return threadIdx.x & (lanes - 1); }
  STN_DEVICE int64_t block_in_item() const { return int64_t(blockIdx.y) * gridDim.x + blockIdx.x; }
  STN_DEVICE int64_t first_channel() const { return int64_t(blockIdx.y) * group_channels; }
  STN_DEVICE int channels_in_group() const {
    return blockIdx.y + 1 == gridDim.y ? last_group_channels : group_channels;
  }

  // How many loads of W channels fall to this thread. The lanes take turns.
  template <int W>
  STN_DEVICE int loads() const {
    return (unsigned(channels_in_group()) / W - lane() + lanes - 1) >> lane_bits;
  }

  template <class Index, int D>
  STN_DEVICE PerAxis<Index, D> first_pixel() const {
    PerAxis<Index, D> pixel;
    int rest = blockIdx.x;
    STN_UNROLL
    for (int a = 0; a < D; ++a) {
      const Index which = a < D - 1 ? tiles_along[a].peel(rest) : rest;
      pixel[a] = which * tile[a] + in_patch[a].of(threadIdx.x) + in_tile[a].of(threadIdx.x);
    }
    return pixel;
  }

  template <class Index, int D>
  STN_DEVICE bool holds(const PerAxis<Index, D>& pixel) const {
    bool inside = true;
    STN_UNROLL
    for (int a = 0; a < D; ++a) inside &= pixel[a] < Index(size[a]);
    return inside;
  }
};

// The pixels of P steps. One past the image's end is not live, and is moved to where it is safe
// to read, so that a warp can stay together.
template <class Index, int D, int P>
struct Steps {
  PerAxis<Index, D> pixel[P];
  bool live[P];

  // Advances `next` past them.
  STN_DEVICE Steps(const Tiling& tiling, PerAxis<Index, D>& next) {
    STN_UNROLL
    for (int p = 0; p < P; ++p) {
      live[p] = tiling.holds(next);
      STN_UNROLL
      for (int a = 0; a < D; ++a) {
        pixel[p][a] = smaller(next[a], Index(tiling.size[a] - 1));
        next[a] += tiling.step[a];
      }
    }
  }
};

// Calls visit(done, Constant<U>{}) for runs of U that add up to `count`, with U at most `Most`. A
// run issues all its loads before it uses any. Colour images make 3 worth a run of its own.
template <int Most, class Visit>
STN_DEVICE void in_runs(int count, Visit&& visit) {
  int done = 0;
  if constexpr (Most > 1) {
    _Pragma("unroll 1") for (; count - done >= Most; done += Most) visit(done, Constant<Most>{});
  }
  if constexpr (Most > 3) {
    if (count - done == 3) return visit(done, Constant<3>{});
  }
  _Pragma("unroll 1") for (; done < count; ++done) visit(done, Constant<1>{});
}

// Launches a kernel whose arguments have a `tiling`, in as many parts as the batch needs.
template <class Arguments>
void enqueue_tiled(void (*kernel)(Arguments), const Launch& launch, Arguments arguments,
                   size_t shared_bytes = 0) {
  Tiling& tiling = arguments.tiling;
  const int64_t most = 65535;
  for (tiling.first_item = 0; tiling.first_item < tiling.items; tiling.first_item += most) {
    const dim3 blocks(checked_count(tiling.tiles), tiling.groups,
                      smaller(most, tiling.items - tiling.first_item));
    enqueue(kernel, blocks, tiling.threads, launch, arguments, shared_bytes);
  }
}

}  // namespace stnkit

// Pooling a tile's part of the input's gradient.
//
// The rate of atomics in L2 would be the bound, so a block first pools its tile's taps in a box of
// shared memory and then adds the box to the image, 16 bytes at a time. Shared memory has no
// native float addition, so the pool holds integers, scaled per tile and channel such that they
// cannot overflow. Whatever that scale would not serve goes straight to the image as floats: an
// amount far smaller than its neighbours, a tile with a NaN or an infinity, a box too large, or a
// window that wraps round.
#pragma once

#include "cuda/fixed_point.cuh"
#include "cuda/pool_box.cuh"
#include "cuda/scatter.cuh"
#include "cuda/window.cuh"

namespace stnkit {

// How many channels one block takes, of many.
inline int64_t pooled_channels(const Image& upstream) {
  return upstream.batch * upstream.pixels() < 4 * resident_threads() ? 8 : 16;
}

// A kernel is launched with Target::shared_bytes, and clears them before its first tile.
extern __shared__ int4 shared_pool[];

STN_DEVICE void clear_pool(int size) {
  _Pragma("unroll 5") for (int i = threadIdx.x; i < size / 4; i += blockDim.x) shared_pool[i] = {};
}

// One atomic a tap, for each of `amounts` that is not zero.
template <class Kernel, int D, int U>
STN_DEVICE void add_directly(const Target<D>& target, const Window<Kernel, float, D>& window,
                             float* image, PerAxis<float, U> amounts) {
  _Pragma("unroll 1") for (int u = 0; u < U; ++u, image += target.channel_stride) {
    const float amount = amounts[0];
    STN_UNROLL
    for (int i = 1; i < U; ++i) amounts[i - 1] = amounts[i];
    if (amount == 0) continue;
    window.for_each(1, [&](const PerAxis<int, D>& place, float weight) {
      int offset = 0;
      STN_UNROLL
      for (int a = 0; a < D; ++a) {
        const int pixel = window.first[a] + place[a];
        offset += (window.wraps && pixel >= target.size[a] ? pixel - target.size[a] : pixel) *
                  target.stride[a];
      }
      if (weight != 0) atomicAdd(displaced(image, offset), weight * amount);
    });
  }
}

// The whole block's work, U of its `channels` at a time. `amount` holds the first U, zero at points
// that are not live, and read_more(done) loads the next ones. In each round, place(add) must
// call add(p, window, Constant<kIsInBox>{}) for each point, where kIsInBox promises that the window
// touches the image at one of `starts`. The pool is left clear if it is `reused` for another tile.
template <class Kernel, int D, int P, int U, class Place, class ReadMore>
STN_DEVICE void pool_tile(const Target<D>& target, const Starts<D>& starts,
                          const float (&amount)[U][P], int channels, float* image, bool reused,
                          Place place, ReadMore read_more) {
  constexpr int kWarps = kBlock / kWarp;
  __shared__ int2 extents[D][kWarps];
  __shared__ float magnitudes[kRun][kWarps];
  __shared__ float units[2 * kRun];  // of each channel, and repeating if they are interleaved
  static_assert(kRun * kWarps == kWarp, "a warp reads all the magnitudes at once");
  const int lane = threadIdx.x % kWarp, own_warp = threadIdx.x / kWarp;
  const bool reads_a_warp = lane % kWarps < blockDim.x / kWarp;

  STN_UNROLL
  for (int a = 0; a < D; ++a)
    extents[a][own_warp] = {least_in_warp(starts.lowest[a]), most_in_warp(starts.highest[a])};

  for (int done = 0; true;) {
    int which;
    const float own = sum_apart(generate<U>([&](int u) {
                                  float sum = fabsf(amount[u][0]);
                                  STN_UNROLL
                                  for (int p = 1; p < P; ++p) sum += fabsf(amount[u][p]);
                                  return sum;
                                }),
                                which);
    if (which < U) magnitudes[which][own_warp] = own;
    __syncthreads();
    Starts<D> all;
    STN_UNROLL
    for (int a = 0; a < D; ++a) {
      const int2 extent = extents[a][reads_a_warp ? lane % kWarps : 0];
      all.lowest[a] = least_in_warp(extent.x), all.highest[a] = most_in_warp(extent.y);
    }
    const Box<D> box(all, Kernel::taps, target.interleaved, target.pool_size);
    int count = min(U, channels - done);
    if (U > 1 && target.interleaved == 1) {
      _Pragma("unroll 1") while (count * box.volume > target.pool_size)-- count;
    }

    // An atomic that misses L2 is far slower than a load that does.
    if (target.prefetches) {
      for_each_vector(target, box, 4, [&](int, int offset) {
        STN_UNROLL
        for (int u = 0; u < U; ++u) {
          if (u < count) prefetch(displaced(image + u * target.channel_stride, offset));
        }
      });
    }

    // Each 8 lanes work out a channel's scale.
    const float magnitude = sum_over_lanes(
        reads_a_warp && lane < U * kWarps ? magnitudes[lane / kWarps][lane % kWarps] : 0, kWarps);
    const auto fixed = FixedPoint::under(magnitude);
    if (own_warp == 0) {
      const int channel = target.interleaved > 1 ? lane % target.interleaved : lane % kRun;
      const float wanted = __shfl_sync(kWholeWarp, fixed.unit, channel * kWarps);
      if (lane < 2 * kRun) units[lane] = wanted;
    }

    const auto scale =
        generate<U>([&](int u) { return __shfl_sync(kWholeWarp, fixed.scale, u * kWarps); });
    const int pitch = target.interleaved > 1 ? 1 : box.volume;
    place([&]<bool kIsInBox>(int p, const Window<Kernel, float, D>& window, Constant<kIsInBox>) {
      if (!kIsInBox && !window.touches) return;
      const bool fits = box.volume > 0 && (kIsInBox || (!window.wraps && box.holds(window.first)));
      int* corner = reinterpret_cast<int*>(shared_pool) - box.origin;
      STN_UNROLL
      for (int a = 0; a < D; ++a) corner += window.first[a] * box.stride[a];
      PerAxis<float, U> rest;
      bool has_rest = false;
      STN_UNROLL
      for (int u = 0; u < U; ++u) {
        const bool counts = u == 0 || u < count;
        const float scaled = amount[u][p] * scale[u];
        const bool pooled = fits && FixedPoint{scale[u]}.serves(amount[u][p]);
        rest[u] = counts && !pooled ? amount[u][p] : 0;
        has_rest |= rest[u] != 0;
        if (!fits || !counts) continue;
        // Adding zeros is cheaper than a branch that splits the warp.
        window.for_each(pooled ? scaled : 0, [&](const PerAxis<int, D>& place, float share) {
          int* to = corner + u * pitch;
          STN_UNROLL
          for (int a = 0; a < D; ++a) to += place[a] * box.stride[a];
          // Leftovers lie beyond a border, where most weights are zero and the rest collide.
          if (const int units = __float2int_rn(share); !reused || units) atomicAdd(to, units);
        });
      }
      if (has_rest) add_directly(target, window, image, rest);
    });

    done += count;
    const bool has_more = U > 1 && done < channels;
    if (has_more) read_more(done);
    __syncthreads();
    flush<U>(target, box, shared_pool, count, units, image, reused || has_more);
    if (!has_more) return;
    image += int64_t(count) * target.channel_stride;
  }
}

}  // namespace stnkit

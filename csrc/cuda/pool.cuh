// Pooling a tile's part of the input's gradient.
//
// The rate of atomics in L2 would be the bound, so a block first pools its tile's taps in a box of
// shared memory and then adds the box to the image, 16 bytes at a time. Shared memory has no
// native float addition, so the pool holds integers, scaled per tile and channel such that they
// cannot overflow. Whatever that scale would not serve goes straight to the image as floats: an
// amount far smaller than its neighbours, a tile with a NaN or an infinity, or a box too large.
#pragma once

#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>

#include "cuda/scatter.cuh"
#include "cuda/window.cuh"

namespace stnkit {

namespace cg = cooperative_groups;

inline constexpr int kPoolSize = 10 << 10;
inline constexpr int kRun = 4;  // channels pooled at a time
// The magnitudes in a tile sum to under 2^30 units, which leaves a bit for cubic overshoot.
inline constexpr int kPoolBits = 30;
inline constexpr float kSmallestPooled = 0x1p12f;  // units

// How many channels one block takes, of many.
inline int64_t pooled_channels(const Image& upstream) {
  return upstream.batch * upstream.pixels() < 4 * resident_threads() ? 8 : 16;
}

// Where a pool is flushed to.
template <int D>
struct Target {
  int stride[D];
  int64_t channel_stride;
  int interleaved;    // channels side by side in a row of the pool, as they are here; or 1
  bool aligned_rows;  // rows are made of whole 16-byte vectors
  int pool_size;      // no more than a box over the whole image needs

  static Target of(const Image& sums, int taps, int run) {
    Target target{.channel_stride = sums.channel_stride};
    int64_t largest = run;
    for (int a = 0; a < D; ++a) {
      target.stride[a] = sums.stride[a];
      largest *= smaller<int64_t>(sums.size[a] + taps + (a ? 0 : 3), kPoolSize);
    }
    target.interleaved = sums.is_channels_last() && sums.channels <= kRun ? sums.channels : 1;
    target.aligned_rows = sums.stride[0] == target.interleaved &&
                          is_vector_aligned(sums, {sums.size[0] * target.interleaved});
    target.pool_size = smaller<int64_t>(largest + 3 & ~3, kPoolSize);
    return target;
  }

  size_t shared_bytes() const { return pool_size * sizeof(int); }
};

// A kernel is launched with Target::shared_bytes, and clears them before its first tile.
extern __shared__ int4 shared_pool[];

STN_DEVICE void clear_pool(int size) {
  _Pragma("unroll 5") for (int i = threadIdx.x; i < size / 4; i += blockDim.x) shared_pool[i] = {};
}

// The pixels that a tile's windows cover, and their place in the pool. Rows are whole vectors of
// four. A window can hang over the image's far edge, but only with weights of zero.
template <int D>
struct Box {
  int low[D], size[D];  // along x, in elements of a row
  int stride[D];        // per pixel
  int origin = 0;       // what the strides give for `low`
  int volume;           // 0 if the box is too large for the pool

  STN_DEVICE Box(const int* lowest, const int* highest, int interleaved, int pool_size) {
    volume = 1;
    STN_UNROLL
    for (int a = 0; a < D; ++a) {
      low[a] = a ? lowest[a] : lowest[a] * interleaved & ~3;
      size[a] = (a ? highest[a] + 1 : (highest[a] + 1) * interleaved + 3 & ~3) - low[a];
      stride[a] = a ? volume : interleaved;
      origin += a ? low[a] * stride[a] : low[a];
      volume *= min(size[a], kPoolSize + 1);
      volume = volume <= pool_size ? volume : 0;
    }
  }
};

STN_DEVICE void add_four(float* to, int stride, bool aligned, const int4& pooled, float4 unit) {
  const float4 sum{pooled.x * unit.x, pooled.y * unit.y, pooled.z * unit.z, pooled.w * unit.w};
#if __CUDA_ARCH__ >= 900
  if (aligned) {
    atomicAdd(reinterpret_cast<float4*>(to), sum);
    return;
  }
#endif
  if (pooled.x) atomicAdd(to, sum.x);
  if (pooled.y) atomicAdd(to + stride, sum.y);
  if (pooled.z) atomicAdd(to + 2 * stride, sum.z);
  if (pooled.w) atomicAdd(to + 3 * stride, sum.w);
}

// Adds `count` channels of the pool to the image, and leaves the pool zero if it is `reused`.
// Zeros are skipped, which is also what keeps the overhang from being written.
template <int U, int D>
STN_DEVICE void flush(const Target<D>& target, const Box<D>& box, int4* pool, int count,
                      const float* units, float* image, bool reused) {
  const int interleaved = target.interleaved, vectors = box.volume / 4;
  const int element_stride = interleaved > 1 ? 1 : target.stride[0];
  _Pragma("unroll 1") for (int i = threadIdx.x; i < vectors; i += blockDim.x) {
    int rest = i, offset = 0, element;
    STN_UNROLL
    for (int a = 0; a < D; ++a) {
      // Float division is exact for numbers as small as the pool.
      const int size = a ? box.size[a] : box.size[a] / 4;
      const int quotient = a + 1 < D ? int(__fdividef(rest + 0.5f, size)) : 0;
      rest -= quotient * size;
      if (a == 0) element = box.low[0] + 4 * rest;
      offset += a ? (box.low[a] + rest) * target.stride[a] : element * element_stride;
      rest = quotient;
    }
    STN_UNROLL
    for (int u = 0; u < U; ++u) {
      if (u >= (interleaved > 1 ? 1 : count)) break;
      const int4 pooled = pool[u * vectors + i];
      if (!(pooled.x | pooled.y | pooled.z | pooled.w)) continue;
      if (reused) pool[u * vectors + i] = {};
      const float* unit = interleaved > 1 ? units + element % interleaved : units + u;
      const float4 each = interleaved > 1 ? float4{unit[0], unit[1], unit[2], unit[3]}
                                          : float4{*unit, *unit, *unit, *unit};
      add_four(displaced(image + u * target.channel_stride, offset), element_stride,
               target.aligned_rows, pooled, each);
    }
  }
}

template <class Kernel, int D>
__device__ __noinline__ void add_directly(Window<Kernel, float, D> window, PerAxis<int, D> stride,
                                          float* plane, float amount) {
  window.for_each(1, [&](const PerAxis<int, D>& place, float weight) {
    int offset = 0;
    STN_UNROLL
    for (int a = 0; a < D; ++a) offset += (window.first[a] + place[a]) * stride[a];
    if (weight != 0) atomicAdd(displaced(plane, offset), weight * amount);
  });
}

// The whole block's work, once each thread has its P windows. `amount` holds the first U of the
// block's `channels`, zero at points that are not live, and read_more(done) loads the next ones.
// The pool is left clear if it is `reused` for another tile.
template <class Kernel, int D, int P, int U, class ReadMore>
STN_DEVICE void pool_tile(const Target<D>& target,
                          const PerAxis<Window<Kernel, float, D>, P>& window, float (&amount)[U][P],
                          int channels, float* image, bool reused, ReadMore read_more) {
  constexpr int kWarps = kBlock / kWarp;
  __shared__ int2 extents[D][kWarps];
  __shared__ float magnitudes[kRun][kWarps];
  __shared__ float units[2 * kRun];  // of each channel, and repeating if they are interleaved
  static_assert(kRun * kWarps == kWarp, "a warp reads all the magnitudes at once");
  const auto warp = cg::tiled_partition<kWarp>(cg::this_thread_block());
  const int lane = warp.thread_rank(), own_warp = threadIdx.x / kWarp;
  const bool reads_a_warp = lane % kWarps < blockDim.x / kWarp;

  STN_UNROLL
  for (int a = 0; a < D; ++a) {
    int low = INT32_MAX, high = -1;
    STN_UNROLL
    for (int p = 0; p < P; ++p) {
      if (window[p].touches)
        low = min(low, window[p].first[a]), high = max(high, window[p].first[a]);
    }
    extents[a][own_warp] = {cg::reduce(warp, low, cg::less<int>()),
                            cg::reduce(warp, high, cg::greater<int>())};
  }

  for (int done = 0; true;) {
    STN_UNROLL
    for (int u = 0; u < U; ++u) {
      float own = 0;
      STN_UNROLL
      for (int p = 0; p < P; ++p) own += fabsf(amount[u][p] = window[p].touches ? amount[u][p] : 0);
      own = sum_over_lanes(own);
      if (lane == 0) magnitudes[u][own_warp] = own;
    }
    __syncthreads();
    int lowest[D], highest[D];
    STN_UNROLL
    for (int a = 0; a < D; ++a) {
      const int2 extent = extents[a][reads_a_warp ? lane % kWarps : 0];
      lowest[a] = cg::reduce(warp, extent.x, cg::less<int>());
      highest[a] = cg::reduce(warp, extent.y, cg::greater<int>()) + Kernel::taps - 1;
    }
    if (lowest[0] == INT32_MAX) {
      if (reused) __syncthreads();
      return;
    }
    const Box<D> box(lowest, highest, target.interleaved, target.pool_size);
    int count = min(U, channels - done);
    if (target.interleaved == 1) {
      while (count * box.volume > target.pool_size) --count;
    }

    // Each 8 lanes work out a channel's scale, a power of two so that scaling is exact.
    const float magnitude = sum_over_lanes(
        reads_a_warp && lane < U * kWarps ? magnitudes[lane / kWarps][lane % kWarps] : 0, kWarps);
    const int exponent = __float_as_int(magnitude) >> 23 & 255;
    const bool poolable = box.volume > 0 && exponent > kPoolBits + 1 && exponent < 255;
    const float own_scale = poolable ? __int_as_float((253 + kPoolBits - exponent) << 23) : 0;
    if (own_warp == 0) {
      const float unit = poolable ? __int_as_float((exponent + 1 - kPoolBits) << 23) : 0;
      const int channel = target.interleaved > 1 ? lane % target.interleaved : lane % kRun;
      const float wanted = warp.shfl(unit, channel * kWarps);
      if (lane < 2 * kRun) units[lane] = wanted;
    }

    const auto scale = generate<U>([&](int u) { return warp.shfl(own_scale, u * kWarps); });
    const int pitch = target.interleaved > 1 ? 1 : box.volume;
    STN_UNROLL
    for (int p = 0; p < P; ++p) {
      if (!window[p].touches) continue;
      int* corner = reinterpret_cast<int*>(shared_pool) - box.origin;
      STN_UNROLL
      for (int a = 0; a < D; ++a) corner += window[p].first[a] * box.stride[a];
      STN_UNROLL
      for (int u = 0; u < U; ++u) {
        if (u > 0 && u >= count) break;
        const float scaled = amount[u][p] * scale[u];
        const bool pooled = fabsf(scaled) >= kSmallestPooled;
        amount[u][p] = pooled ? 0 : amount[u][p];
        if (box.volume == 0) continue;
        // Adding zeros is cheaper than a branch that splits the warp.
        window[p].for_each(pooled ? scaled : 0, [&](const PerAxis<int, D>& place, float share) {
          int* to = corner + u * pitch;
          STN_UNROLL
          for (int a = 0; a < D; ++a) to += place[a] * box.stride[a];
          atomicAdd(to, __float2int_rn(share));
        });
      }
    }
    STN_UNROLL
    for (int p = 0; p < P; ++p) {
      STN_UNROLL
      for (int u = 0; u < U; ++u) {
        if (u >= count || amount[u][p] == 0) continue;
        add_directly(window[p], generate<D>([&](int a) { return target.stride[a]; }),
                     image + u * target.channel_stride, amount[u][p]);
      }
    }

    done += count;
    if (done < channels) read_more(done);
    __syncthreads();
    flush<U>(target, box, shared_pool, count, units, image, reused || done < channels);
    if (done == channels) return;
    image += count * target.channel_stride;
  }
}

}  // namespace stnkit

// The box of the input's gradient that a pool stands for, and adding the pool to it.
#pragma once

#include "cuda/clear.cuh"
#include "cuda/elements.cuh"

namespace stnkit {

inline constexpr int kPoolSize = 10 << 10;
inline constexpr int kRun = 4;  // channels pooled at a time

// Where a pool is flushed to.
template <int D>
struct Target {
  int size[D], stride[D];
  int64_t channel_stride;
  int interleaved;    // channels side by side in a row of the pool, as they are here; or 1
  bool aligned_rows;  // rows are made of whole 16-byte vectors
  bool prefetches;    // its zeros are too many to have stayed in L2
  int pool_size;      // no more than a box over the whole image needs

  static Target of(const Image& sums, int taps, int run) {
    Target target{.channel_stride = sums.channel_stride};
    int64_t largest = run;
    for (int a = 0; a < D; ++a) {
      target.size[a] = sums.size[a], target.stride[a] = sums.stride[a];
      largest *= smaller<int64_t>(sums.size[a] + taps + (a ? 0 : 3), kPoolSize);
    }
    target.interleaved = sums.is_channels_last() && sums.channels <= kRun ? sums.channels : 1;
    target.aligned_rows = sums.stride[0] == target.interleaved &&
                          is_vector_aligned(sums, {sums.size[0] * target.interleaved});
    target.pool_size = smaller<int64_t>(largest + 3 & ~3, kPoolSize);
    target.prefetches =
        target.interleaved == 1 && Bytes::of(sums).count > attribute(cudaDevAttrL2CacheSize) / 2;
    return target;
  }

  STN_DEVICE int element_stride() const { return interleaved > 1 ? 1 : stride[0]; }

  size_t shared_bytes() const { return pool_size * sizeof(int); }
};

// The pixels at which a thread's windows start. One that starts elsewhere is not pooled.
template <int D>
struct Starts {
  PerAxis<int, D> lowest = generate<D>([](int) { return INT32_MAX; });
  PerAxis<int, D> highest = generate<D>([](int) { return -1; });
};

// Division of the pool's small numbers by a multiplication.
struct SmallDivisor {
  uint32_t multiplier;

  static STN_DEVICE SmallDivisor of(int value) {
    return {__float2uint_ru(__fdividef(0x1.00001p31f, value))};
  }
  STN_DEVICE int quotient(int n) const { return __umulhi(2 * n, multiplier); }
};

// The pixels that a tile's windows cover, and their place in the pool. Rows are whole vectors of
// four. A window can hang over the image's far edge, but only with weights of zero.
template <int D>
struct Box {
  Starts<D> starts;
  int low[D], size[D];  // along x, in elements of a row
  int stride[D];        // per pixel
  int origin = 0;       // what the strides give for `low`
  int volume = 1;       // 0 if the box is empty, or too large for the pool

  STN_DEVICE Box(const Starts<D>& starts, int taps, int interleaved, int pool_size)
      : starts(starts) {
    STN_UNROLL
    for (int a = 0; a < D; ++a) {
      const int end = starts.highest[a] + taps, lowest = min(starts.lowest[a], end);
      low[a] = a ? lowest : lowest * interleaved & ~3;
      size[a] = (a ? end : end * interleaved + 3 & ~3) - low[a];
      stride[a] = a ? volume : interleaved;
      origin += a ? low[a] * stride[a] : low[a];
      volume *= min(size[a], kPoolSize + 1);
      volume = volume <= pool_size && starts.highest[0] >= 0 ? volume : 0;
    }
  }

  STN_DEVICE bool holds(const int (&first)[D]) const {
    bool inside = true;
    STN_UNROLL
    for (int a = 0; a < D; ++a)
      inside &= first[a] >= starts.lowest[a] & first[a] <= starts.highest[a];
    return inside;
  }
};

// Calls visit(i, offset in the image) for the thread's share of every `step`-th vector of the box.
template <int D, class Visit>
STN_DEVICE void for_each_vector(const Target<D>& target, const Box<D>& box, int step, Visit visit) {
  // Each row and slice that a vector is past adds what the image has beyond the box.
  const auto passed =
      generate<D>([&](int a) { return SmallDivisor::of(a ? box.stride[a] / 4 : 1); });
  int start = 0, skip[D], before = 0;
  STN_UNROLL
  for (int a = 0; a < D; ++a) {
    const int stride = a ? target.stride[a] : target.element_stride();
    start += box.low[a] * stride, skip[a] = stride - before, before = box.size[a] * stride;
  }
  _Pragma("unroll 1") for (int i = threadIdx.x * step; i < box.volume / 4; i += blockDim.x * step) {
    int offset = start + 4 * i * target.element_stride();
    STN_UNROLL
    for (int a = 1; a < D; ++a) offset += passed[a].quotient(i) * skip[a];
    visit(i, offset);
  }
}

// Adds `count` channels of the pool to the image, and leaves the pool zero if it is `reused`.
// Zeros are skipped, which is also what keeps the overhang from being written.
template <int U, int D>
STN_DEVICE void flush(const Target<D>& target, const Box<D>& box, int4* pool, int count,
                      const float* units, float* image, bool reused) {
  const int interleaved = target.interleaved, vectors = box.volume / 4;
  const int element_stride = target.element_stride();
  for_each_vector(target, box, 1, [&](int i, int offset) {
    STN_UNROLL
    for (int u = 0; u < U; ++u) {
      if (u > 0 && u >= (interleaved > 1 ? 1 : count)) break;
      const int4 pooled = pool[u * vectors + i];
      if (!(pooled.x | pooled.y | pooled.z | pooled.w)) continue;
      if (reused) pool[u * vectors + i] = {};
      const float* unit = interleaved > 1 ? units + offset % interleaved : units + u;
      const int step = interleaved > 1;
      const float sum[] = {pooled.x * unit[0], pooled.y * unit[step], pooled.z * unit[2 * step],
                           pooled.w * unit[3 * step]};
      float* to = displaced(image + u * target.channel_stride, offset);
      if (target.aligned_rows) {
        add_atomically(to, sum);
        continue;
      }
      STN_UNROLL
      for (int k = 0; k < 4; ++k) {
        if (sum[k] != 0) atomicAdd(to + k * element_stride, sum[k]);
      }
    }
  });
}

}  // namespace stnkit

// Sums the gradient of each matrix over all its points, in a fixed order: first within each block,
// and then, if an item has several blocks, over their partial sums.
#pragma once

#include "cuda/points.cuh"

namespace stnkit {

template <class Real, int D>
struct ThetaSum {
  static constexpr int kEntries = (D + 1) * (D + 1);

  Theta gradient;  // contiguous
  Real factor[kEntries];
  Real* partial;  // (items, entries, blocks), when an item has several blocks
  int64_t blocks;

  static ThetaSum of(const Theta& gradient, const Geometry<Real, D>& geometry, int64_t items,
                     int64_t blocks, Scratch& scratch) {
    ThetaSum sum{gradient};
    for (int i = 0; i < kEntries; ++i) {
      sum.factor[i] = geometry.theta_to_pixels[i / (D + 1)][i % (D + 1)];
    }
    sum.blocks = blocks;
    if (sum.blocks > 1) sum.partial = scratch.take<Real>(items * sum.blocks * kEntries);
    return sum;
  }

  STN_INLINE int entries() const { return gradient.projective ? kEntries : D * (D + 1); }

  // Every thread of the block calls this with its own sum. Thread i gets the total of entry i.
  template <bool kAffine = false>
  STN_DEVICE Real over_block(const MatrixGradient<Real, D>& own) const {
    Real flat[kEntries];
    STN_UNROLL
    for (int i = 0; i < kEntries; ++i) flat[i] = own.entry[i / (D + 1)][i % (D + 1)];
    return sum_over_block<kAffine ? D * (D + 1) : kEntries>(flat);
  }

  // Every thread of the block calls this once, with its total from over_block.
  STN_DEVICE void keep(int64_t item, int64_t block, Real total) const {
    if (threadIdx.x >= entries()) return;
    if (blocks == 1) return store(item, threadIdx.x, total);
    partial[(item * kEntries + threadIdx.x) * blocks + block] = total;
  }

  template <bool kAffine = false>
  STN_DEVICE void add(int64_t item, int64_t block, const MatrixGradient<Real, D>& own) const {
    keep(item, block, over_block<kAffine>(own));
  }

  // The same for an item that has only some `threads` of a warp.
  STN_DEVICE void add_in_warp(int64_t item, bool exists, int threads,
                              const MatrixGradient<Real, D>& own) const {
    STN_UNROLL
    for (int i = 0; i < kEntries; ++i) {
      const Real total = sum_over_lanes(own.entry[i / (D + 1)][i % (D + 1)], threads);
      if (exists && i < entries() && (threadIdx.x & threads - 1) == 0) store(item, i, total);
    }
  }

  STN_DEVICE void store(int64_t item, int entry, Real total) const {
    with_pixels<Real>(gradient.data, gradient.dtype, [&](auto data) {
      data.write(item * entries() + entry, Sums<Real, 1>{total * factor[entry]});
    });
  }

  void finish(int64_t items, const Launch& launch) const;
};

template <class Real, int D>
__global__ void __launch_bounds__(kBlock)
    sum_partials(const __grid_constant__ ThetaSum<Real, D> sum) {
  const int64_t item = blockIdx.x;
  const Real* partial = sum.partial + (item * sum.kEntries + blockIdx.y) * sum.blocks;
  Real own = 0;
  constexpr int kInFlight = 16;
  for (int64_t first = threadIdx.x; first < sum.blocks; first += kInFlight * blockDim.x) {
    const auto parts = generate<kInFlight>([&](int i) {
      const int64_t block = first + i * blockDim.x;
      return block < sum.blocks ? __ldg(partial + block) : 0;
    });
    for (const Real part : parts.values) own += part;
  }
  const Real total = sum_over_block<1>(&own);
  if (threadIdx.x == 0) sum.store(item, blockIdx.y, total);
}

template <class Real, int D>
void ThetaSum<Real, D>::finish(int64_t items, const Launch& launch) const {
  if (blocks == 1) return;
  const int threads = blocks > 8 * kWarp ? kBlock : kWarp;
  enqueue(sum_partials<Real, D>, dim3(checked_count(items), entries()), threads, launch, *this);
}

// A small item goes to one block, which saves the second launch and its scratch.
inline void prefer_one_block(TilingWish& wish, const Image& points, int in_flight) {
  const int64_t steps = divide_up<int64_t>(points.pixels() * wish.lanes, kBlock);
  wish.least_steps = in_flight;
  if (steps * points.channels <= 16) {
    wish.steps = wish.least_steps = divide_up<int64_t>(steps, in_flight) * in_flight;
  }
}

}  // namespace stnkit

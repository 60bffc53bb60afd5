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
  Real* partial;  // (items, blocks, entries), when an item has several blocks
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

  STN_DEVICE int entries() const { return gradient.projective ? kEntries : D * (D + 1); }

  // Every thread of the block calls this once, with its own sum.
  STN_DEVICE void add(int64_t item, int64_t block, const MatrixGradient<Real, D>& own) const {
    Real flat[kEntries];
    STN_UNROLL
    for (int i = 0; i < kEntries; ++i) flat[i] = own.entry[i / (D + 1)][i % (D + 1)];
    const Real total = sum_over_block<kEntries>(flat, entries());
    if (threadIdx.x >= entries()) return;
    if (blocks == 1) return store(item, threadIdx.x, total);
    partial[(item * blocks + block) * kEntries + threadIdx.x] = total;
  }

  // The same for an item that has only some `threads` of a warp.
  STN_DEVICE void add_in_warp(int64_t item, int threads, const MatrixGradient<Real, D>& own) const {
    STN_UNROLL
    for (int i = 0; i < kEntries; ++i) {
      const Real total = sum_over_lanes(own.entry[i / (D + 1)][i % (D + 1)], threads);
      if (i < entries() && (threadIdx.x & threads - 1) == 0) store(item, i, total);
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
  constexpr int kEntries = ThetaSum<Real, D>::kEntries;
  Real own[kEntries] = {};
  _Pragma("unroll 4") for (int64_t block = threadIdx.x; block < sum.blocks; block += blockDim.x) {
    const Real* partial = sum.partial + (blockIdx.x * sum.blocks + block) * kEntries;
    STN_UNROLL
    for (int i = 0; i < kEntries; ++i) own[i] += i < sum.entries() ? partial[i] : 0;
  }
  const Real total = sum_over_block<kEntries>(own, sum.entries());
  if (threadIdx.x < sum.entries()) sum.store(blockIdx.x, threadIdx.x, total);
}

template <class Real, int D>
void ThetaSum<Real, D>::finish(int64_t items, const Launch& launch) const {
  if (blocks == 1) return;
  const int threads = blocks > 2 * kWarp ? kBlock : kWarp;
  enqueue(sum_partials<Real, D>, checked_count(items), threads, launch, *this);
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

// Sums the bundles of the sorted scatter's long lists beforehand: see kBundle.
#pragma once

#include "cuda/collection.cuh"

namespace stnkit::sorted {

// The products of one point of a bundle in `cell`. They all go in the first group.
template <class T, class Real>
STN_DEVICE void multiply_by_input(const Collection<Real>& call, int64_t cell,
                                  typename Cells<Real>::Entry entry) {
  const Tiling& tiling = call.tiling;
  const auto first = generate<D>([&](int a) { return peel(cell, tiling.size[a]); });
  _Pragma("unroll 1") for (int slot = 0; slot < call.slots; ++slot) {
    // A slot beyond the image that does not wrap round is never looked at.
    const auto pixel = generate<D>([&](int a) {
      const int64_t along = first[a] + call.cells.place(slot, a);
      return IntegerOf<Real>(
          along < tiling.size[a] ? along : smaller(along - tiling.size[a], tiling.size[a] - 1));
    });
    auto value = call.input.template item<T>(cell) + call.input.offset(pixel);
    auto amount = call.upstream.template item<T>(0) + entry.amount;
    Real total = 0;
    _Pragma("unroll 8") for (int64_t c = 0; c < call.channels; ++c) {
      total += value.template read<Real>(c * call.input.channel_stride).lane[0] *
               amount.template read<Real>(c * call.upstream.channel_stride).lane[0];
    }
    _Pragma("unroll 1") for (int64_t group = 0; group < tiling.groups; ++group) {
      call.dot(group, entry.point, slot) = group == 0 ? total : 0;
    }
  }
}

template <class T, class Real>
__global__ void __launch_bounds__(kBlock)
    sum_bundles(const __grid_constant__ Collection<Real> call) {
  const Cells<Real>& cells = call.cells;
  // Few runs are bundles, so a warp looks at 32, spread out so that a long list is shared widely.
  const int64_t warps = int64_t(gridDim.x) * kBlock / kWarp, warp = thread_in_grid() / kWarp;
  const int64_t channels = call.channels, results = call.slots * channels;
  const auto upstream = call.upstream.template item<T>(0);
  const int lane = threadIdx.x % kWarp;
  const int64_t own = warp + lane * warps;
  for (unsigned found =
           __ballot_sync(kWholeWarp, own < cells.points / kBundle && cells.bundled[own]);
       found; found &= found - 1) {
    const int64_t bundle = warp + (__ffs(found) - 1) * warps;
    const auto* entries = cells.entries + bundle * kBundle;
    for (int64_t result = lane; result < results; result += kWarp) {
      int64_t slot = result;
      const auto channel = upstream + peel(slot, channels) * call.upstream.channel_stride;
      Real total = 0;
      _Pragma("unroll 8") for (int i = 0; i < kBundle; ++i) {
        const Real amount = channel.template read<Real>(int64_t(entries[i].amount)).lane[0];
        total += weighted_fill(cells.weight(entries[i].point, slot), amount);
      }
      call.bundles[bundle * results + result] = total;
    }
    static_assert(kBundle == kWarp);
    if constexpr (sizeof(Real) == 4) {
      if (call.dots) multiply_by_input<T>(call, cells.bundled[bundle] - 1, entries[lane]);
    }
  }
}

}  // namespace stnkit::sorted

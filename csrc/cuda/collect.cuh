// The sorted scatter's gather, with each thread following its pixel's lists by itself. That takes
// more instructions than reading a few channels does, so a thread takes many.
#pragma once

#include "cuda/collection.cuh"

namespace stnkit::sorted {

// The entries of the cells whose windows cover a pixel, one after another.
template <class Real>
struct Covering {
  using Index = IntegerOf<Real>;
  using Range = typename Cells<Real>::Range;
  static constexpr int kAtOnce = 4;  // ranges loaded together

  const Collection<Real>& call;
  PerAxis<Index, D> pixel;
  int slots;  // 0 for a thread beyond the image
  int slot = 0;
  Range queue[kAtOnce];  // of this slot and the next ones

  STN_DEVICE void load() {
    STN_UNROLL
    for (int i = 0; i < kAtOnce; ++i) queue[i] = call.range_of(pixel, slot + i, slot + i < slots);
  }

  // Moves on to a cell with entries left, and returns whether there is one.
  STN_DEVICE bool seek() {
    while (queue[0].is_empty() && slot + 1 < slots) {
      STN_UNROLL
      for (int i = 1; i < kAtOnce; ++i) queue[i - 1] = queue[i];
      if (++slot % kAtOnce == 0) load();
    }
    return !queue[0].is_empty();
  }
};

// A thread takes U loads of W channels, or fewer unless `kFull`.
template <class T, class Real, int W, int U, bool kFull, bool kDots>
__global__ void __launch_bounds__(kBlock, W* U <= 4    ? 4
                                          : W * U > 16 ? 2
                                                       : 3)
    collect(const __grid_constant__ Collection<Real> call) {
  Collector<T, Real, W, U, kFull> own{call};
  using Channels = typename decltype(own)::Channels;
  Covering<Real> covering{call, own.pixel, own.live ? call.slots : 0};
  covering.load();
  const Channels input = kDots && call.dots && covering.seek() ? own.read_input() : Channels{};

  struct {
    typename Cells<Real>::Entry entry;
    int slot = -1;  // while there is none
  } next;
  // Each entry is fetched while the channels of the one before are on their way.
  do {
    const auto now = next;
    Channels amount;
    Real weight = 0;
    if (now.slot >= 0) {
      weight = call.cells.weight(now.entry.point, now.slot);
      amount = own.read_upstream(now.entry.amount);
    }

    next.slot = -1;
    while (covering.seek()) {
      auto& range = covering.queue[0];
      if (!range.starts_with_bundle()) {
        next = {call.cells.entries[range.begin++], covering.slot};
        break;
      }
      own.add_bundle(range.begin, covering.slot);
      range.begin += kBundle;
    }

    Real dot = 0;
    if (now.slot >= 0) {
      own.add(weight, amount);
      if constexpr (kDots) dot = own.dot(amount, input);
    }
    if (kDots && call.dots) {
      dot = sum_over_lanes(dot, call.tiling.lanes);
      if (now.slot >= 0 && call.tiling.lane() == 0)
        call.dot(blockIdx.y, now.entry.point, now.slot) = dot;
    }
  } while (__any_sync(kWholeWarp, next.slot >= 0));
  own.write();
}

}  // namespace stnkit::sorted

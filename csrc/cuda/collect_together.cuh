// The sorted scatter's gather for channels-last images whose channels come in vectors. Several
// lanes share a pixel, so four of them each follow the list of one slot and tell the others what
// they find. The loads for all four are then on their way at once.
#pragma once

#include "cuda/collection.cuh"

namespace stnkit::sorted {

inline constexpr int kFollowers = 4;
inline constexpr int kVectorsEach = 2;

template <class T, bool kDots>
__global__ void __launch_bounds__(kBlock, kDots ? 3 : 4)
    collect_together(const __grid_constant__ Collection<float> call) {
  Collector<T, float, kVectorWidth<T>, kVectorsEach, false> own{call};
  using Channels = typename decltype(own)::Channels;
  const int lanes = call.tiling.lanes, lane = call.tiling.lane();
  const int leader = threadIdx.x % kWarp - lane;
  const auto from_follower = [&](auto value, int i) {
    return __shfl_sync(kWholeWarp, value, leader + i);
  };
  const Channels input = kDots && own.live ? own.read_input() : Channels{};

  _Pragma("unroll 1") for (int first_slot = 0; first_slot < call.slots; first_slot += kFollowers) {
    const int slot = first_slot + lane;
    auto range = call.range_of(own.pixel, slot, own.live && lane < kFollowers && slot < call.slots);
    while (__any_sync(kWholeWarp, !range.is_empty())) {
      if (const unsigned bundles = __ballot_sync(kWholeWarp, range.starts_with_bundle())) {
        _Pragma("unroll 1") for (int i = 0; i < kFollowers; ++i) {
          const auto begin = from_follower(range.begin, i);
          if (bundles >> leader + i & 1) own.add_bundle(begin, first_slot + i);
        }
        if (range.starts_with_bundle()) range.begin += kBundle;
        continue;
      }
      const bool has_entry = !range.is_empty();
      const auto entry = has_entry ? call.cells.entries[range.begin++] : Cells<float>::Entry{};
      const float weight = has_entry ? call.cells.weight(entry.point, slot) : 0;
      const unsigned found = __ballot_sync(kWholeWarp, has_entry) >> leader;
      const auto amount = generate<kFollowers>(
          [&](int i) { return own.read_upstream(from_follower(entry.amount, i), found >> i & 1); });
      const auto dots = generate<kFollowers>([&](int i) {
        own.add(from_follower(weight, i), amount[i]);
        return kDots ? own.dot(amount[i], input) : 0;
      });
      if constexpr (kDots) {
        int which;
        float dot = sum_apart<kFollowers / 2>(dots, which);
        for (int distance = kFollowers; distance < lanes; distance *= 2) {
          dot += __shfl_xor_sync(kWholeWarp, dot, distance);
        }
        if (has_entry) call.dot(blockIdx.y, entry.point, slot) = dot;
      }
    }
  }
  own.write();
}

}  // namespace stnkit::sorted

// The sorted scatter's gather for channels-last images whose channels come in vectors.
//
// Four threads follow the cells round each of a warp's eight pixels, and list what they find in
// shared memory. The warp then serves the pixels in turns, with many lanes on the channels of each.
// So the wait for the lists is shared, and the channels are on their way before they are wanted.
#pragma once

#include "cuda/collection.cuh"

namespace stnkit::sorted {

inline constexpr int kFollowers = 4;
inline constexpr int kChannelsEach = 8;

// One of a pixel's followers. It takes every fourth slot.
struct Follower {
  static constexpr int kMost = 3;  // entries that it lists at a time
  static constexpr uint32_t kNoProduct = ~0u;

  // A list is filled up with entries of weight zero, so that it can be read with no tests.
  struct alignas(16) List {
    uint32_t amount[kFollowers * kMost];  // as in an Entry
    float weight[kFollowers * kMost];
    uint32_t product[kFollowers * kMost];  // its place among a group's dots
  };

  const Collection<float>& call;
  const PerAxis<int, D> pixel = (call.tiling.first_pixel<int, D>());
  const bool live = call.tiling.holds(pixel);
  int slot = threadIdx.x % kFollowers;
  Cells<float>::Range range = call.range_of(pixel, slot, live&& slot < call.slots);

  STN_DEVICE bool has_more() const {
    return !range.is_empty() || (live && slot + kFollowers < call.slots);
  }

  STN_DEVICE void seek() {
    if (range.is_empty() && has_more()) range = call.range_of(pixel, slot += kFollowers, true);
  }

  // Lists the next entries, short of any bundle. The whole warp calls this together. Returns the
  // length of the pixel's list.
  STN_DEVICE int fill(List& list, bool is_due) {
    const int before_bundle = range.starts_with_bundle() ? 0 : kBundle - range.begin % kBundle;
    const int own = is_due ? min(range.end - range.begin, min(before_bundle, kMost)) : 0;
    const auto entry =
        generate<kMost>([&](int i) { return call.cells.entries[i < own ? range.begin + i : 0]; });
    range.begin += own;
    const int rank = threadIdx.x % kFollowers;
    int through = own;
    STN_UNROLL
    for (int distance = 1; distance < kFollowers; distance *= 2) {
      const int before = __shfl_up_sync(kWholeWarp, through, distance, kFollowers);
      if (rank >= distance) through += before;
    }
    const int length = __shfl_sync(kWholeWarp, through, kFollowers - 1, kFollowers);
    const auto weight = generate<kMost>(
        [&](int i) { return call.cells.weight(i < own ? entry[i].point : 0, slot); });
    STN_UNROLL
    for (int i = 0; i < kMost; ++i) {
      if (!is_due) break;
      // Real entries fill the list from its start, and the others from its end.
      const bool is_real = i < own;
      const int at = through - own + (is_real ? i : (kFollowers - rank) * kMost - 1 - (i - own));
      list.amount[at] = is_real ? entry[i].amount : 0;
      list.weight[at] = is_real ? weight[i] : 0;
      list.product[at] = is_real ? entry[i].point * call.slots + slot : kNoProduct;
    }
    __syncwarp();
    return length;
  }
};

template <class T, bool kDots>
__global__ void __launch_bounds__(kBlock, sizeof(T) == 2 ? 4 : 3)
    collect_together(const __grid_constant__ Collection<float> call) {
  constexpr int W = kVectorWidth<T>, U = kChannelsEach / W, kBatch = 4, kLine = 128 / sizeof(T);
  __shared__ Follower::List all_lists[kBlock / kFollowers];
  const int lanes = 1 << call.lane_bits, in_warp = threadIdx.x % kWarp, lane = in_warp & lanes - 1;
  auto* lists = all_lists + threadIdx.x / kWarp * (kWarp / kFollowers);
  const int channels = call.tiling.channels_in_group();
  const int64_t first_channel = call.first_channel + call.tiling.first_channel();
  const auto input = call.input.template item<T>(call.tiling.item()) + first_channel;
  const auto gradient = call.gradient.template item<T>(call.tiling.item()) + first_channel;
  const auto upstream = call.upstream.template item<T>(0) + first_channel;

  Follower follower{call};
  const int input_offset = follower.live ? call.input.offset(follower.pixel) : 0;
  const int gradient_offset = follower.live ? call.gradient.offset(follower.pixel) : -1;
  const auto prefetch_pixel = [&](const T* pixel) {
    _Pragma("unroll 1") for (int c = in_warp % kFollowers * kLine; c < channels;
                             c += kFollowers * kLine) prefetch(pixel + c);
  };
  if (kDots) prefetch_pixel(input.at + input_offset);
  auto& own_list = lists[in_warp / kFollowers];
  const int first_length = follower.fill(own_list, true);
  prefetch_pixel(upstream.at + own_list.amount[0]);
  const unsigned unfinished = __ballot_sync(kWholeWarp, follower.has_more());

  // A lane past the last channel reads the first, and keeps nothing.
  const auto channel = generate<U>([&](int u) { return (u * lanes + lane) * W; });
  const auto amounts = generate<U>(
      [&](int u) { return opaque(upstream + (channel[u] < channels ? channel[u] : 0)); });
  float* const dots = &call.dot(blockIdx.y, 0, 0);
  const int served = kWarp >> call.lane_bits;  // pixels, in each turn
  _Pragma("unroll 1") for (int turn = 0; turn < kWarp / kFollowers; turn += served) {
    const int number = turn + (in_warp >> call.lane_bits), leader = number * kFollowers;
    const auto& list = lists[number];
    const int input_at = __shfl_sync(kWholeWarp, input_offset, leader);
    const auto own_input = generate<U>([&](int u) {
      return input.template read<float, W>(input_at + channel[u], kDots && channel[u] < channels);
    });
    PerAxis<Sums<float, W>, U> total{};

    const auto take_batch = [&](int done) {
      const auto offset = reinterpret_cast<const Pack<uint32_t, kBatch>&>(list.amount[done]);
      const auto weight = reinterpret_cast<const Pack<float, kBatch>&>(list.weight[done]);
      const auto products = generate<kBatch>([&](int i) {
        float dot = 0;
        STN_UNROLL
        for (int u = 0; u < U; ++u) {
          const auto amount = amounts[u].template read<float, W>(int64_t(offset.lane[i]));
          STN_UNROLL
          for (int k = 0; k < W; ++k) {
            add_unless_zero(total[u].lane[k], weight.lane[i], amount.lane[k]);
            dot += amount.lane[k] * own_input[u].lane[k];
          }
        }
        return channel[0] < channels ? dot : 0;
      });
      if constexpr (kDots) {
        int which;
        float dot = sum_apart<kBatch / 2>(products, which);
        STN_UNROLL
        for (int distance = kBatch; distance < kWarp; distance *= 2) {
          const float other = __shfl_xor_sync(kWholeWarp, dot, distance);
          if (distance < lanes) dot += other;
        }
        const uint32_t product = list.product[done + lane % kBatch];
        if (lane < kBatch && product != Follower::kNoProduct) dots[product] = dot;
      }
    };
    const bool is_due = unsigned(in_warp / kFollowers - turn) < served;
    bool more = unfinished & __ballot_sync(kWholeWarp, is_due);
    for (int length = first_length; true; length = follower.fill(own_list, is_due)) {
      _Pragma("unroll 1") for (int done = 0; __any_sync(kWholeWarp, is_due && done < length);
                               done += kBatch) take_batch(done);
      if (!more || !__any_sync(kWholeWarp, is_due && follower.has_more())) break;
      __syncwarp();
      if (is_due) follower.seek();
      _Pragma("unroll 1") for (int i = 0; i < kFollowers; ++i) {
        const bool is_bundle = is_due && follower.range.starts_with_bundle();
        const auto begin = __shfl_sync(kWholeWarp, follower.range.begin, leader + i);
        const int slot = __shfl_sync(kWholeWarp, is_bundle ? follower.slot : -1, leader + i);
        if (is_bundle && in_warp % kFollowers == i) follower.range.begin += kBundle;
        STN_UNROLL
        for (int k = 0; k < U * W; ++k) {
          if (slot >= 0 && channel[k / W] < channels)
            total[k / W].lane[k % W] +=
                call.bundle_sums(begin, slot)[first_channel + channel[k / W] + k % W];
        }
      }
    }
    const int place = __shfl_sync(kWholeWarp, gradient_offset, leader);
    STN_UNROLL
    for (int u = 0; u < U; ++u) {
      if (place >= 0 && channel[u] < channels) gradient.write(place + channel[u], total[u]);
    }
  }
}

}  // namespace stnkit::sorted

// The sorted scatter's gather, with each thread following its pixel's lists by itself. That takes
// more instructions than reading a few channels does, so a thread takes many.
#pragma once

#include "cuda/collection.cuh"

namespace stnkit::sorted {

// A thread's pixel, and its sums: U loads of W channels, or fewer unless `kFull`.
template <class T, class Real, int W, int U, bool kFull>
struct Collector {
  using Index = IntegerOf<Real>;
  using Key = typename Cells<Real>::Key;
  using Channels = PerAxis<Sums<Real, W>, U>;

  const Collection<Real>& call;
  const PerAxis<Index, D> pixel = call.tiling.template first_pixel<Index, D>();
  const bool live = call.tiling.holds(pixel);
  const int stride = call.tiling.lanes * W;  // channels from one load to the next
  const int count = kFull ? U : call.tiling.template loads<W>();
  const int64_t first = call.first_channel + call.tiling.first_channel() + call.tiling.lane() * W;
  const Pixels<T> upstream =
      call.upstream.template item<T>(0) + first * call.upstream.channel_stride;
  Channels total{};

  STN_DEVICE Pixels<T> own_pixel(const View<Index, D>& view) const {
    return view.template item<T>(call.tiling.item()) +
           (first * view.channel_stride + view.offset(pixel));
  }

  STN_DEVICE Channels read_input() const {
    Channels values{};
    auto from = own_pixel(call.input);
    STN_UNROLL
    for (int u = 0; u < U; ++u, from = from + stride * call.input.channel_stride) {
      if (u < count) values[u] = call.input.template read_channels<Real, W>(from, int64_t(0));
    }
    return values;
  }

  STN_DEVICE Channels read_upstream(Key offset) const {
    Channels amount;
    auto from = upstream + offset;
    STN_UNROLL
    for (int u = 0; u < U;
         ++u, from = from.displaced_by(Index(stride * call.upstream.channel_stride))) {
      amount[u] = from.template read<Real, W>(int64_t(0), u < count);
    }
    return amount;
  }

  STN_DEVICE void add(Real weight, const Channels& amount) {
    // A pixel of the window that no tap reads must not pick up a NaN.
    if (weight == 0) return;
    STN_UNROLL
    for (int u = 0; u < U; ++u) total[u] += weight * amount[u];
  }

  STN_DEVICE void add_bundle(Key begin, int slot) {
    const Real* sums = call.bundle_sums(begin, slot) + first;
    STN_UNROLL
    for (int u = 0; u < U; ++u, sums += stride) {
      STN_UNROLL
      for (int i = 0; i < W; ++i) total[u].lane[i] += u < count ? sums[i] : 0;
    }
  }

  static STN_DEVICE Real dot(const Channels& a, const Channels& b) {
    Real halves[2] = {};
    STN_UNROLL
    for (int i = 0; i < U * W; ++i) halves[i % 2] += a[i / W].lane[i % W] * b[i / W].lane[i % W];
    return halves[0] + halves[1];
  }

  STN_DEVICE void write() const {
    if (!live) return;
    auto to = own_pixel(call.gradient);
    STN_UNROLL
    for (int u = 0; u < U; ++u, to = to + stride * call.gradient.channel_stride) {
      if (u < count) call.gradient.write_channels(to, int64_t(0), total[u]);
    }
  }
};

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
  call.lookahead.fetch(call.tiling.first_item);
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

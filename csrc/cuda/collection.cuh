// The arguments of the sorted scatter's kernels.
#pragma once

#include "cuda/cells.cuh"
#include "cuda/reading.cuh"

namespace stnkit::sorted {

// Every rank runs as the highest.
inline constexpr int D = kMaxRank;

template <class Real>
struct Collection {
  Tiling tiling;
  Cells<Real> cells;
  View<IntegerOf<Real>, D> input, upstream, gradient;
  bool wraps[D];
  int slots;                        // pixels in a window
  Real* bundles;                    // (points / kBundle, slots, channels)
  float* dots;                      // (groups, points, slots), if wanted
  int64_t channels, first_channel;  // in all, and of this launch

  // The entries of the cell whose window has `pixel` of the block's item at `slot`.
  STN_DEVICE auto range_of(const PerAxis<IntegerOf<Real>, D>& pixel, int slot, bool exists) const {
    typename Cells<Real>::Key cell = tiling.item();
    STN_UNROLL
    for (int a = D - 1; a >= 0; --a) {
      const IntegerOf<Real> size = tiling.size[a], place = cells.place(slot, a),
                            start = pixel[a] - place;
      exists &= start >= 0 || (wraps[a] && place < size);
      cell = cell * size + (start < 0 ? start + size : start);
    }
    return exists ? cells.ranges[cell] : typename Cells<Real>::Range{};
  }

  STN_DEVICE float& dot(int64_t group, int64_t point, int slot) const {
    return dots[(group * cells.points + point) * slots + slot];
  }
};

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

  STN_DEVICE Channels read_upstream(Key offset, bool wanted = true) const {
    Channels amount;
    auto from = upstream + offset;
    STN_UNROLL
    for (int u = 0; u < U;
         ++u, from = from.displaced_by(Index(stride * call.upstream.channel_stride))) {
      amount[u] = from.template read<Real, W>(int64_t(0), wanted && u < count);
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
    const Real* sums =
        call.bundles + (int64_t(begin / kBundle) * call.slots + slot) * call.channels + first;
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

}  // namespace stnkit::sorted

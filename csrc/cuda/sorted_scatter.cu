// The input's gradient, as a gather over points that are sorted into cells.
//
// A thread owns one pixel and some channels, walks the cells whose windows cover that pixel, and
// writes its sums once. There are no atomics, no zero fill and no float copy of a half image, and
// sums follow the order of the cells' lists. The bound is the latency of following cell, point and
// amount.
//
// A border or a collapsed transform can put most points in one cell. So each aligned bundle of 32
// sorted points that lies within one cell is summed beforehand, by a warp of its own.
#include <memory>

#include "cuda/cells.cuh"
#include "cuda/reading.cuh"

namespace stnkit {
namespace {

constexpr int kBundle = 32;

template <class Real, int D>
struct Collection {
  Tiling tiling;
  Cells<Real> cells;
  View<IntegerOf<Real>, D> upstream, gradient;
  bool wraps[D];
  int slots;      // pixels in a window
  Real* bundles;  // (points / kBundle, slots, channels)

  // `slot` holds a place along each axis, x in the lowest bits.
  STN_DEVICE Real weight(int64_t point, int slot) const {
    const int K = cells.window;
    const Real* own = cells.weights + point * (D * K);
    Real product = 1;
    STN_UNROLL
    for (int a = 0; a < D; ++a, slot >>= K / 2) product *= __ldg(own + a * K + (slot & K - 1));
    return product;
  }
};

static_assert(Nearest::taps == 1 && Linear::taps == 2 && Cubic::taps == 4,
              "slots take K / 2 bits an axis");

template <class T, class Real, int D>
__global__ void __launch_bounds__(kBlock)
    sum_bundles(const __grid_constant__ Collection<Real, D> call) {
  const Cells<Real>& cells = call.cells;
  const auto is_whole = [&](int64_t bundle) {
    const int64_t first = bundle * kBundle;
    if (first + kBundle > cells.points) return false;
    return cells.keys[first] != cells.count && cells.keys[first] == cells.keys[first + kBundle - 1];
  };
  // Few bundles qualify, so a warp looks at 32, spread out so that a long run is shared widely.
  const int64_t warps = int64_t(gridDim.x) * kBlock / kWarp, warp = thread_in_grid() / kWarp;
  const int64_t channels = call.tiling.channels, results = call.slots * channels;
  const auto upstream = call.upstream.template item<T>(0);
  const int lane = threadIdx.x % kWarp;
  for (unsigned whole = __ballot_sync(kWholeWarp, is_whole(warp + lane * warps)); whole;
       whole &= whole - 1) {
    const int64_t bundle = warp + (__ffs(whole) - 1) * warps, first = bundle * kBundle;
    for (int64_t result = lane; result < results; result += kWarp) {
      int64_t slot = result;
      const auto channel = upstream + peel(slot, channels) * call.upstream.channel_stride;
      Real total = 0;
      _Pragma("unroll 8") for (int i = 0; i < kBundle; ++i) {
        const Real amount = channel.template read<Real>(int64_t(cells.amounts[first + i])).lane[0];
        total += weighted_fill(call.weight(first + i, slot), amount);
      }
      call.bundles[bundle * results + result] = total;
    }
  }
}

// A thread sums U loads of W channels.
template <class T, class Real, int D, int W, int U>
__global__ void __launch_bounds__(kBlock)
    collect(const __grid_constant__ Collection<Real, D> call) {
  using Index = IntegerOf<Real>;
  using Key = typename Cells<Real>::Key;
  const Tiling& tiling = call.tiling;
  const Cells<Real>& cells = call.cells;
  const auto pixel = tiling.first_pixel<Index, D>();
  if (!tiling.holds(pixel)) return;
  const int stride = tiling.lanes * W;  // channels from one load to the next
  const int64_t upstream_stride = stride * call.upstream.channel_stride;
  const int K = cells.window;

  const auto range_of = [&](int slot) {
    Key cell = tiling.item();
    bool exists = true;
    STN_UNROLL
    for (int a = D - 1; a >= 0; --a) {
      const Index size = tiling.size[a], place = slot >> a * (K / 2) & K - 1;
      const Index start = pixel[a] - place;
      exists &= start >= 0 || (call.wraps[a] && place < size);
      cell = cell * size + (start < 0 ? start + size : start);
    }
    return exists ? cells.ranges[cell] : typename Cells<Real>::Range{};
  };

  int64_t first = tiling.first_channel() + tiling.lane() * W;
  for (int count = tiling.loads<W>(); count > 0; count -= U, first += U * stride) {
    const auto upstream = call.upstream.template item<T>(0) + first * call.upstream.channel_stride;
    Sums<Real, W> total[U] = {};
    int slot = 0;
    auto range = range_of(0);
    // One loop over all the cells, so that a thread with an empty cell need not wait for the rest.
    while (true) {
      while (range.begin == range.end && ++slot < call.slots) range = range_of(slot);
      if (slot == call.slots) break;
      if (range.end - range.begin >= kBundle && range.begin % kBundle == 0) {
        const int64_t row = int64_t(range.begin / kBundle) * call.slots + slot;
        const Real* sums = call.bundles + row * tiling.channels + first;
        STN_UNROLL
        for (int i = 0; i < U * W; ++i) {
          if (i / W < count) total[i / W].lane[i % W] += sums[i / W * stride + i % W];
        }
        range.begin += kBundle;
        continue;
      }
      const Real weight = call.weight(range.begin, slot);
      auto from = upstream + cells.amounts[range.begin++];
      // A pixel of the window that no tap reads must not pick up a NaN.
      if (weight == 0) continue;
      Sums<Real, W> amount[U];
      STN_UNROLL
      for (int u = 0; u < U; ++u, from = from + upstream_stride) {
        amount[u] = from.template read<Real, W>(int64_t(0), u < count);
      }
      STN_UNROLL
      for (int u = 0; u < U; ++u) total[u] += weight * amount[u];
    }

    auto to = call.gradient.template item<T>(tiling.item()) + first * call.gradient.channel_stride;
    STN_UNROLL
    for (int u = 0; u < U; ++u, to = to + stride * call.gradient.channel_stride) {
      if (u < count) call.gradient.write_channels(to, call.gradient.offset(pixel), total[u]);
    }
  }
}

template <class T, class Real, int D, int W, int U>
void enqueue_collect(Collection<Real, D> call, const Image& upstream, const Image& gradient,
                     const Launch& launch) {
  TilingWish wish = wish_for_reading(upstream, gradient, W, true);
  wish.steps = 1;
  wish.group_channels = wish.lanes * W * U;
  call.tiling = Tiling::of(gradient, wish);
  enqueue(sum_bundles<T, Real, D>,
          blocks_for(larger<int64_t>(divide_up<int64_t>(call.cells.points, kBundle),
                                     smaller<int64_t>(call.cells.points, resident_threads()))),
          kBlock, launch, call);
  enqueue_tiled(collect<T, Real, D, W, U>, launch, call);
}

template <class T, class Real, int D>
Work plan(const Sampling& sampling, const Image& upstream, const Image& gradient, Launch& launch) {
  using V = View<IntegerOf<Real>, D>;
  const Image read = plan_scattered_reads(sampling, upstream, upstream, launch.scratch);
  const auto call = std::make_shared<Collection<Real, D>>();
  const Work sort = plan_cells(sampling, read, gradient, call->cells, launch);
  call->upstream = V::of(read);
  call->gradient = V::of(gradient);
  for (int a = 0; a < D; ++a) call->wraps[a] = sampling.options.padding[a] == Padding::circular;
  call->slots = taps_of(sampling);
  call->bundles = launch.scratch.take<Real>(int64_t(call->cells.points / kBundle) * call->slots *
                                            upstream.channels);
  return [=, &launch] {
    copy_image(upstream, read, launch);
    sort();
    visit_width<T, Real, D>(read, [&]<int W>(Constant<W>) {
      // As many channels to a thread as make following a point worth while.
      const auto run = [&]<int U>(Constant<U>) {
        enqueue_collect<T, Real, D, W, U>(*call, read, gradient, launch);
      };
      if constexpr (W > 1) {
        gradient.channel_stride == 1 ? run(Constant<2>{}) : run(Constant<4>{});
      } else {
        read.channels > 4 ? run(Constant<8>{}) : run(Constant<4>{});
      }
    });
  };
}

}  // namespace

Work plan_sorted_scatter(const Sampling& sampling, const Image& upstream, const Image& gradient,
                         Launch& launch) {
  Work work;
  visit_types(gradient.dtype, needs_wide_cells(sampling, upstream, gradient),
              [&]<class T, class Real>(T, Real) {
                if constexpr (!std::is_same_v<T, uint8_t>) {
                  visit_rank(sampling.rank, [&]<int D>(Constant<D>) {
                    work = plan<T, Real, D>(sampling, upstream, gradient, launch);
                  });
                }
              });
  return work;
}

}  // namespace stnkit

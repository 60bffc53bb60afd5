// Files a call's points by cell. Counting them with atomics is quickest; a stable sort also fixes
// their order within each cell, for when results must repeat.
#include <cub/block/block_scan.cuh>
#include <cub/device/device_radix_sort.cuh>

#include "cuda/cells.cuh"
#include "cuda/clear.cuh"
#include "cuda/points.cuh"
#include "cuda/window.cuh"

namespace stnkit {
namespace {

template <class Real>
struct Filing {
  using Key = typename Cells<Real>::Key;
  Cells<Real> cells;
  Image upstream;
  bool sorts;
  Key* keys;  // (points): each one's cell
  // (points). When sorting, these are the points' numbers. When counting, they are each point's
  // rank among those of its cell.
  Key* tags;

  // Leaves the item in `point`.
  template <int D>
  STN_DEVICE auto peel_pixel(Key& point) const {
    return generate<D>([&](int a) {
      const Key size = upstream.size[a], along = point % size;
      point /= size;
      return IntegerOf<Real>(along);
    });
  }
};

template <class Real, int D>
struct Finding : Filing<Real> {
  Points<Real, D> points;
};

template <class Key>
STN_DEVICE Key take(Key* counter, Key amount) {
  using Word = std::conditional_t<sizeof(Key) == 4, unsigned, unsigned long long>;
  return atomicAdd(reinterpret_cast<Word*>(counter), Word(amount));
}

template <class Kernel, class Real, int D>
__global__ void __launch_bounds__(kBlock)
    find_cells(const __grid_constant__ Finding<Real, D> call) {
  using Key = typename Cells<Real>::Key;
  constexpr int K = Kernel::taps;
  const Cells<Real>& cells = call.cells;
  const int64_t point = thread_in_grid();
  if (point >= cells.points) return;
  Key item = point;
  const PerAxis<IntegerOf<Real>, D> pixel[] = {call.template peel_pixel<D>(item)};
  const auto matrices = Locator<Real, D>::load_matrices(call.points, item);
  const Locator<Real, D> locator{call.points, int64_t(item), matrices};
  const Window window(call.points.geometry, locator.template stencils<Kernel>(pixel)[0]);
  Key cell = call.points.image_of(item);
  STN_UNROLL
  for (int a = D - 1; a >= 0; --a) {
    cell = cell * call.points.geometry.boundary[a].size + window.first[a];
    Pack<Real, K> weights;
    STN_UNROLL
    for (int k = 0; k < K; ++k) weights.lane[k] = window.weight[a][k];
    reinterpret_cast<Pack<Real, K>*>(cells.weights)[point * D + a] = weights;
  }
  call.keys[point] = window.touches ? cell : cells.count;
  if (call.sorts) {
    call.tags[point] = point;
  } else if (window.touches) {
    call.tags[point] = take<Key>(&cells.ranges[cell].end, 1);
  }
}

// Turns counts into ranges. The range after the last cell's keeps the running total.
template <class Real>
__global__ void __launch_bounds__(kBlock) allot_ranges(const __grid_constant__ Cells<Real> cells) {
  using Key = typename Cells<Real>::Key;
  __shared__ typename cub::BlockScan<Key, kBlock>::TempStorage storage;
  __shared__ Key start;
  const int64_t cell = thread_in_grid();
  const Key count = cell < cells.count ? cells.ranges[cell].end : 0;
  Key before, total;
  cub::BlockScan<Key, kBlock>(storage).ExclusiveSum(count, before, total);
  if (threadIdx.x == 0 && total) start = take(&cells.ranges[cells.count].end, total);
  __syncthreads();
  if (count) cells.ranges[cell] = {start + before, start + before + count};
}

template <class Real>
__global__ void __launch_bounds__(kBlock) file_points(const __grid_constant__ Filing<Real> call) {
  using Key = typename Cells<Real>::Key;
  const Cells<Real>& cells = call.cells;
  int64_t at = thread_in_grid();
  if (at >= cells.points) return;
  const Key cell = call.keys[at];
  if (cell == cells.count) return;
  const Key tag = call.tags[at], point = call.sorts ? tag : at;
  auto& range = cells.ranges[cell];
  bool starts_bundle;
  if (call.sorts) {
    if (at == 0 || call.keys[at - 1] != cell) range.begin = at;
    if (at + 1 == cells.points || call.keys[at + 1] != cell) range.end = at + 1;
    starts_bundle =
        at % kBundle == 0 && at + kBundle <= cells.points && call.keys[at + kBundle - 1] == cell;
  } else {
    const auto allotted = range;
    at = allotted.begin + tag;
    starts_bundle = at % kBundle == 0 && at + kBundle <= allotted.end;
  }
  if (starts_bundle) cells.bundled[at / kBundle] = cell + 1;
  Key item = point;
  const auto pixel = call.template peel_pixel<kMaxRank>(item);
  Key amount = item * call.upstream.batch_stride;
  STN_UNROLL
  for (int a = 0; a < kMaxRank; ++a) amount += pixel[a] * call.upstream.stride[a];
  cells.entries[at] = {point, amount};
}

}  // namespace

bool needs_wide_cells(const Sampling& sampling, const Image& upstream, const Image& gradient) {
  // The first bound allows for a channels-last copy of the upstream gradient.
  const int64_t offsets = larger(
      upstream.elements(), (upstream.batch - 1) * upstream.batch_stride + upstream.plane_extent());
  return sampling.wide || upstream.channel_stride > INT32_MAX ||
         larger(offsets, gradient.batch * gradient.pixels()) >= UINT32_MAX;
}

template <class Real>
Work plan_cells(const Sampling& sampling, const Image& upstream, const Image& gradient,
                Cells<Real>& cells, Launch& launch) {
  using Key = typename Cells<Real>::Key;
  using Range = typename Cells<Real>::Range;
  Scratch& scratch = launch.scratch;
  visit_filter(sampling.options.filter, [&]<class Kernel>(Kernel) { cells.window = Kernel::taps; });
  cells.rank = sampling.rank;
  const Key points = cells.points = upstream.batch * upstream.pixels();
  cells.count = gradient.batch * gradient.pixels();
  const int64_t ranges = int64_t(cells.count) + 1;
  const int64_t before = scratch.taken();
  cells.ranges = scratch.take<Range>(ranges);
  cells.bundled = scratch.take<Key>(points / kBundle);
  const int64_t cleared_bytes = scratch.taken() - before;
  cells.entries = scratch.take<typename Cells<Real>::Entry>(points);
  cells.weights = scratch.take<Real>(int64_t(points) * sampling.rank * cells.window);
  const bool sorts = launch.deterministic;
  cub::DoubleBuffer<Key> keys(scratch.take<Key>(points), scratch.take<Key>(sorts ? points : 0));
  cub::DoubleBuffer<Key> tags(scratch.take<Key>(points), scratch.take<Key>(sorts ? points : 0));
  const int bits = bits_for(ranges);
  size_t sort_bytes = 0;
  if (sorts)
    check(cub::DeviceRadixSort::SortPairs(nullptr, sort_bytes, keys, tags, points, 0, bits));
  void* sort_scratch = scratch.take<std::byte>(sort_bytes);

  return [=, &launch]() mutable {
    const auto filing = [&] {
      return Filing<Real>{cells, upstream, sorts, keys.Current(), tags.Current()};
    };
    clear({cells.ranges, cleared_bytes}, launch);
    visit_stencil(sampling, [&]<class Kernel, int D>(Kernel, Constant<D>) {
      enqueue(find_cells<Kernel, Real, D>, blocks_for(points), kBlock, launch,
              {filing(), Points<Real, D>::of(sampling, gradient, upstream)});
    });
    if (sorts) {
      check(cub::DeviceRadixSort::SortPairs(sort_scratch, sort_bytes, keys, tags, points, 0, bits,
                                            stream_of(launch)));
    } else {
      enqueue(allot_ranges<Real>, blocks_for(cells.count), kBlock, launch, cells);
    }
    enqueue(file_points<Real>, blocks_for(points), kBlock, launch, filing());
  };
}

template Work plan_cells(const Sampling&, const Image&, const Image&, Cells<float>&, Launch&);
template Work plan_cells(const Sampling&, const Image&, const Image&, Cells<double>&, Launch&);

}  // namespace stnkit

// Files a call's points by cell. Counting them with atomics is quickest; a stable sort also fixes
// their order within each cell, for when results must repeat.
#include <cub/block/block_scan.cuh>
#include <cub/device/device_radix_sort.cuh>

#include "cuda/cells.cuh"
#include "cuda/points.cuh"
#include "cuda/window.cuh"

namespace stnkit {
namespace {

template <class Real, int D>
struct Filing {
  using Key = typename Cells<Real>::Key;
  Points<Real, D> points;
  View<IntegerOf<Real>, D> upstream;
  Key output_size[D];
  Cells<Real> cells;
  bool sorts;
  // (points). When sorting, these are each point's number, in x, y, z, item order. When counting,
  // they are its rank among those of its cell.
  Key* tags;
};

template <class Key>
STN_DEVICE Key take(Key* counter, Key amount) {
  using Word = std::conditional_t<sizeof(Key) == 4, unsigned, unsigned long long>;
  return atomicAdd(reinterpret_cast<Word*>(counter), Word(amount));
}

template <class Kernel, class Real, int D>
struct Point {
  using Key = typename Cells<Real>::Key;

  Key cell, amount;
  Window<Kernel, Real, D> window;

  static STN_DEVICE Point numbered(const Filing<Real, D>& call, Key number) {
    PerAxis<IntegerOf<Real>, D> pixel[1];
    STN_UNROLL
    for (int a = 0; a < D; ++a) {
      pixel[0][a] = number % call.output_size[a];
      number /= call.output_size[a];
    }
    const auto matrices = Locator<Real, D>::load_matrices(call.points, number);
    const Locator<Real, D> locator{call.points, int64_t(number), matrices};
    const Window window(call.points.geometry, locator.template stencils<Kernel>(pixel)[0]);
    Key cell = call.points.image_of(number);
    STN_UNROLL
    for (int a = D - 1; a >= 0; --a)
      cell = cell * call.points.geometry.boundary[a].size + window.first[a];
    return {window.touches ? cell : call.cells.count,
            Key(number * call.upstream.batch_stride + call.upstream.offset(pixel[0])), window};
  }
};

template <class Kernel, class Real, int D>
__global__ void __launch_bounds__(kBlock) find_cells(const __grid_constant__ Filing<Real, D> call) {
  using Key = typename Cells<Real>::Key;
  const Cells<Real>& cells = call.cells;
  const int64_t number = thread_in_grid();
  if (number >= cells.points) return;
  const Key cell = Point<Kernel, Real, D>::numbered(call, number).cell;
  cells.keys[number] = call.sorts ? cell : cells.count;
  if (call.sorts) {
    call.tags[number] = number;
  } else if (cell != cells.count) {
    call.tags[number] = take<Key>(&cells.ranges[cell].end, 1);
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

// Placing a stencil again is cheaper than carrying its weights along.
template <class Kernel, class Real, int D>
__global__ void __launch_bounds__(kBlock)
    file_points(const __grid_constant__ Filing<Real, D> call) {
  constexpr int K = Kernel::taps;
  const Cells<Real>& cells = call.cells;
  int64_t at = thread_in_grid();
  if (at >= cells.points) return;
  const auto point = Point<Kernel, Real, D>::numbered(call, call.sorts ? call.tags[at] : at);
  if (point.cell == cells.count) return;
  auto& range = cells.ranges[point.cell];
  if (call.sorts) {
    if (at == 0 || cells.keys[at - 1] != point.cell) range.begin = at;
    if (at + 1 == cells.points || cells.keys[at + 1] != point.cell) range.end = at + 1;
  } else {
    at = range.begin + call.tags[at];
    cells.keys[at] = point.cell;
  }
  cells.amounts[at] = point.amount;
  STN_UNROLL
  for (int a = 0; a < D; ++a) {
    Pack<Real, K> weights;
    STN_UNROLL
    for (int k = 0; k < K; ++k) weights.lane[k] = point.window.weight[a][k];
    reinterpret_cast<Pack<Real, K>*>(cells.weights)[at * D + a] = weights;
  }
}

}  // namespace

bool needs_wide_cells(const Sampling& sampling, const Image& upstream, const Image& gradient) {
  // The first bound allows for a channels-last copy of the upstream gradient.
  const int64_t offsets = larger(
      upstream.elements(), (upstream.batch - 1) * upstream.batch_stride + upstream.plane_extent());
  return sampling.wide || larger(offsets, gradient.batch * gradient.pixels()) >= UINT32_MAX;
}

template <class Real>
Work plan_cells(const Sampling& sampling, const Image& upstream, const Image& gradient,
                Cells<Real>& cells, Launch& launch) {
  using Key = typename Cells<Real>::Key;
  using Range = typename Cells<Real>::Range;
  Scratch& scratch = launch.scratch;
  visit_filter(sampling.options.filter, [&]<class Kernel>(Kernel) { cells.window = Kernel::taps; });
  const Key points = cells.points = upstream.batch * upstream.pixels();
  cells.count = gradient.batch * gradient.pixels();
  const int64_t ranges = int64_t(cells.count) + 1;
  cells.ranges = scratch.take<Range>(ranges);
  cells.weights = scratch.take<Real>(int64_t(points) * sampling.rank * cells.window);
  const bool sorts = launch.deterministic;
  cub::DoubleBuffer<Key> keys(scratch.take<Key>(points), scratch.take<Key>(points));
  cub::DoubleBuffer<Key> tags(scratch.take<Key>(points), scratch.take<Key>(sorts ? points : 0));
  const int bits = bits_for(ranges);
  size_t sort_bytes = 0;
  if (sorts)
    check(cub::DeviceRadixSort::SortPairs(nullptr, sort_bytes, keys, tags, points, 0, bits));
  void* sort_scratch = scratch.take<std::byte>(sort_bytes);

  return [=, &cells, &launch]() mutable {
    check(cudaMemsetAsync(cells.ranges, 0, ranges * sizeof(Range), stream_of(launch)));
    visit_stencil(sampling, [&]<class Kernel, int D>(Kernel, Constant<D>) {
      const auto run = [&](auto kernel) {
        cells.keys = keys.Current();
        cells.amounts = keys.Alternate();
        Filing<Real, D> call{Points<Real, D>::of(sampling, gradient, upstream),
                             View<IntegerOf<Real>, D>::of(upstream),
                             {},
                             cells,
                             sorts,
                             tags.Current()};
        for (int a = 0; a < D; ++a) call.output_size[a] = upstream.size[a];
        enqueue(kernel, blocks_for(points), kBlock, launch, call);
      };
      run(find_cells<Kernel, Real, D>);
      if (sorts) {
        check(cub::DeviceRadixSort::SortPairs(sort_scratch, sort_bytes, keys, tags, points, 0, bits,
                                              stream_of(launch)));
      } else {
        enqueue(allot_ranges<Real>, blocks_for(cells.count), kBlock, launch, cells);
      }
      run(file_points<Kernel, Real, D>);
    });
  };
}

template Work plan_cells(const Sampling&, const Image&, const Image&, Cells<float>&, Launch&);
template Work plan_cells(const Sampling&, const Image&, const Image&, Cells<double>&, Launch&);

}  // namespace stnkit

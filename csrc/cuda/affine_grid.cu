// affine_grid and its backward. Both only stream the grid, so memory bandwidth is the bound.
#include "backend.h"
#include "cuda/theta_sum.cuh"

namespace stnkit {
namespace {

template <class Real, int D>
struct GridCall {
  Tiling tiling;
  Geometry<Real, D> geometry;
  Theta theta;
  View<int64_t, D> grid;
  ThetaSum<Real, D> theta_sum;

  // A grid is a set of positions in an image whose half width is one pixel.
  static GridCall of(bool align_corners, const Theta& theta, const Image& grid) {
    const int64_t length = align_corners ? 3 : 2, unit[] = {length, length, length};
    const SamplingOptions options{Filter::bilinear, Source::matrix, align_corners};
    return {{}, Geometry<Real, D>::of(options, unit, grid.size), theta, View<int64_t, D>::of(grid)};
  }
};

// A thread owns W adjacent numbers of a row of x, y, z triples, whichever points and axes they
// belong to, and keeps them as it steps from row to row. Each has the matrix row that it needs.
template <class Real, int D, int W, class Index, bool kAffine>
__global__ void __launch_bounds__(kBlock)
    store_grid(const __grid_constant__ GridCall<Real, D> call) {
  const Tiling& tiling = call.tiling;
  const Theta& theta = call.theta;
  auto next = tiling.first_pixel<Index, D>();
  const Real* entries = static_cast<const Real*>(theta.data) + tiling.item() * theta.batch_stride;
  const auto matrix = generate<W>([&](int i) {
    const int axis = (next[0] * W + i) % D;
    return Matrix<Real, D>::load(!kAffine && theta.projective, [&](int row, int column) {
      return __ldg(entries +
                   ((row == D ? D : axis) * theta.row_stride + column * theta.column_stride));
    });
  });
  const auto x = generate<W>(
      [&](int i) { return call.geometry.output[0].from_pixels(Real((next[0] * W + i) / D)); });
  const auto grid = call.grid.template item<Real>(tiling.item()) + next[0] * W;

  _Pragma("unroll 2") for (int step = 0; step < tiling.steps && tiling.holds(next); ++step) {
    auto point = normalized_point(call.geometry.output, as_position<Real>(next));
    Index offset = 0;
    STN_UNROLL
    for (int a = 1; a < D; ++a)
      offset += next[a] * Index(call.grid.stride[a]), next[a] += tiling.step[a];
    Sums<Real, W> numbers;
    STN_UNROLL
    for (int i = 0; i < W; ++i) {
      point[0] = x[i];
      numbers.lane[i] = matrix[i].apply(point)[0];
    }
    grid.write(offset, numbers);
  }
}

constexpr int kPointsInFlight = 4;

template <class Real, int D, class Index>
__global__ void __launch_bounds__(kBlock) sum_grid(const __grid_constant__ GridCall<Real, D> call) {
  constexpr int P = kPointsInFlight;
  const Tiling& tiling = call.tiling;
  const auto source =
      MatrixSource<Real, D>::of(call.geometry, load_theta<Real, D>(call.theta, tiling.item()));
  const auto upstream = call.grid.template item<Real>(tiling.item());
  MatrixGradient<Real, D> sum{};
  auto next = tiling.first_pixel<Index, D>();
  for (int step = 0; step < tiling.steps && tiling.holds(next); step += P) {
    const Steps<Index, D, P> at(tiling, next);
    const auto gradient = generate<P>([&](int p) {
      Index offset = 0;
      STN_UNROLL
      for (int a = 0; a < D; ++a) offset += at.pixel[p][a] * Index(call.grid.stride[a]);
      return generate<D>([&](int a) {
        return (upstream + a * call.grid.channel_stride)
            .template read<Real>(offset, at.live[p])
            .lane[0];
      });
    });
    STN_UNROLL
    for (int p = 0; p < P; ++p) {
      source.pull_back(call.geometry, as_position<Real>(at.pixel[p]), gradient[p], sum);
    }
  }
  call.theta_sum.add(tiling.item(), tiling.block_in_item(), sum);
}

// Calls visit(Real{}, Constant<D>{}, Index{}).
template <class Visit>
void visit_grid(int rank, const Image& grid, Visit&& visit) {
  const bool huge = larger(grid.plane_extent(), grid.pixels() * rank) >= kOffsetLimit<int32_t>;
  visit_precision(grid.dtype == Dtype::float64, [&](auto real) {
    visit_rank(rank, [&](auto D) { huge ? visit(real, D, int64_t{}) : visit(real, D, int32_t{}); });
  });
}

}  // namespace

void affine_grid(int rank, bool align_corners, const Theta& theta, const Image& grid,
                 Launch& launch) {
  visit_grid(rank, grid, [&]<class Real, int D, class Index>(Real, Constant<D>, Index) {
    auto call = GridCall<Real, D>::of(align_corners, theta, grid);
    const auto store = [&]<int W>(Constant<W>) {
      Image rows = grid;
      rows.size[0] = grid.size[0] * D / W;
      const int least_steps = grid.elements() > (1 << 21) ? 4 : 1;
      call.tiling = Tiling::of(rows, {.tile_width = 128, .steps = 4, .least_steps = least_steps});
      // A thread keeps its x.
      if (call.tiling.step[0] != 0) call.tiling = Tiling::of(rows, {.tile_width = 128});
      constexpr bool kCommon = sizeof(Real) == 4 && sizeof(Index) == 4;
      enqueue_tiled(theta.projective ? store_grid<Real, D, W, Index, false>
                                     : store_grid<Real, D, W, Index, kCommon>,
                    launch, call);
    };
    is_vector_aligned(grid, {grid.size[0] * D}) ? store(Constant<kVectorWidth<Real>>{})
                                                : store(Constant<1>{});
  });
}

void affine_grid_backward(int rank, bool align_corners, const Theta& theta, const Image& upstream,
                          const Theta& grad_theta, Launch& launch) {
  visit_grid(rank, upstream, [&]<class Real, int D, class Index>(Real, Constant<D>, Index) {
    auto call = GridCall<Real, D>::of(align_corners, theta, upstream);
    TilingWish wish{.steps = 32};
    prefer_one_block(wish, upstream, kPointsInFlight);
    call.tiling = Tiling::of(upstream, wish);
    call.theta_sum = ThetaSum<Real, D>::of(grad_theta, call.geometry, upstream.batch,
                                           call.tiling.blocks_per_item(), launch.scratch);
    if (!launch.scratch.enough()) return;
    enqueue_tiled(sum_grid<Real, D, Index>, launch, call);
    call.theta_sum.finish(upstream.batch, launch);
  });
}

}  // namespace stnkit

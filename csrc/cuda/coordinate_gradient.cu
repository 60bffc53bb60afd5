// The gradient of a grid or a matrix. It walks the image as the forward pass does, but sums each
// tap over the channels first and differentiates the stencil once for all of them.
#include "cuda/backward.cuh"
#include "cuda/coordinate_sink.cuh"
#include "cuda/sample.cuh"

namespace stnkit {
namespace {

// `output` stands for the upstream gradient here.
template <class Real, int D>
struct CoordinateGradient : Gather<Real, D> {
  CoordinateSink<Real, D> sink;
};

template <class R, class T = R::T, class Real = R::Real, int D = R::D, int W = R::W>
__global__ void __launch_bounds__(kBlock, R::lean ? 3 : 2)
    coordinate_gradient_kernel(const __grid_constant__ CoordinateGradient<Real, D> call) {
  using Index = IntegerOf<Real>;
  const Tiling& tiling = call.tiling;
  const Geometry<Real, D>& geometry = call.points.geometry;

  // Threads past the batch's end repeat its last item, and store the same values again.
  const int64_t item = smaller(tiling.item<R::stacked>(), tiling.items - 1);
  typename Locator<Real, D>::Matrices own;
  const auto locator = Locator<Real, D>::template of<R::stacked>(call.points, item, own);
  const auto input = call.template first_input<T>(item),
             upstream = call.template first_output<T>(item);

  const int loads = tiling.loads<W>();

  MatrixGradient<Real, D> of_matrix{};
  const bool has_fill = !R::lean && call.fill.data;
  for_each_point<R>(tiling, locator, [&](const auto& pixel, bool live, const auto& stencil) {
    const auto taps = call.template taps_of<W>(stencil);
    const Index place = call.template output_offset<W>(pixel);

    PerAxis<Real, D> by_position{};
    Real by_fill_weight = 0;
    auto from = input, gradients = upstream;
    in_runs<R::loads>(loads, [&]<int U>(int done, Constant<U>) {
      Sums<Real, W> amount[U];
      STN_UNROLL
      for (int u = 0; u < U; ++u, gradients = gradients + call.output_step) {
        amount[u] = call.output.template read_channels<Real, W>(gradients, place);
      }
      if constexpr (W > 1) {
        if (done + U < loads) {
          call.template prefetch_run<U>(from + U * call.input_step, taps, loads - done - U);
          prefetch(displaced(gradients.at, place));
        }
      }
      const auto over_channels = [&](Index tap) {
        Real dot = 0;
        STN_UNROLL
        for (int u = 0; u < U; ++u) {
          const auto value =
              (from + u * call.input_step).template read<Real, W>(tap, is_inside(tap));
          STN_UNROLL
          for (int i = 0; i < W; ++i) dot += amount[u].lane[i] * value.lane[i];
        }
        return is_inside(tap) ? dot : 0;
      };
      const auto slope = stencil.slopes(taps.offsets, over_channels, taps.base);
      STN_UNROLL
      for (int a = 0; a < D; ++a) by_position[a] += slope[a];
      if (has_fill) {
        STN_UNROLL
        for (int i = 0; i < U * W; ++i) {
          const Real fill = call.template fill_of<W>(done + i / W, i % W);
          by_fill_weight += weighted_fill(amount[i / W].lane[i % W], fill);
        }
      }
      from = from + U * call.input_step;
    });
    if (has_fill) {
      STN_UNROLL
      for (int a = 0; a < D; ++a) {
        by_position[a] += weighted_fill(stencil.fill_slope(geometry, a), by_fill_weight);
      }
    }

    call.sink.take(tiling, locator, pixel, live, by_position, of_matrix);
  });
  call.sink.template close<R::stacked>(tiling, locator, of_matrix);
}

template <class R, class Real = R::Real, int D = R::D, int W = R::W>
Work plan(const Sampling& sampling, const Image& input, const Image& read, const Image& upstream,
          const Coordinates& gradient, Launch& launch) {
  const bool of_theta = gradient.theta.data;
  TilingWish wish = wish_for_reading(read, upstream, W, of_theta);
  if (of_theta) prefer_one_block(wish, upstream, 1);
  if (R::stacked) wish = kStackedWish;
  CoordinateGradient<Real, D> call{Gather<Real, D>::of(sampling, read, upstream, wish, W)};
  call.sink = CoordinateSink<Real, D>::of(gradient, call.points, call.tiling, launch.scratch);
  return [=, &launch] {
    copy_image(input, read, launch);
    enqueue_tiled(coordinate_gradient_kernel<R>, launch, call);
    call.sink.finish(upstream.batch, launch);
  };
}

Work plan_zeros(const Sampling& sampling, int64_t items, const Coordinates& gradient,
                Launch& launch) {
  const Theta& theta = gradient.theta;
  const int64_t entries = (sampling.rank + theta.projective) * (sampling.rank + 1);
  const int64_t bytes = theta.data ? items * entries * size_of(theta.dtype)
                                   : gradient.grid.elements() * size_of(gradient.grid.dtype);
  void* data = theta.data ? theta.data : gradient.grid.data;
  return [=, &launch] { check(cudaMemsetAsync(data, 0, bytes, stream_of(launch))); };
}

}  // namespace

Work plan_coordinate_gradient(const Backward& call, Launch& launch) {
  const Sampling& sampling = call.sampling;
  const Image &input = call.input, &upstream = call.upstream;
  const Coordinates& gradient = call.grad_coordinates;
  if (sampling.options.filter == Filter::nearest) {
    return plan_zeros(sampling, upstream.batch, gradient, launch);
  }
  const Image read = plan_scattered_reads(sampling, input, upstream, launch.scratch);
  Work work = plan_plain_gradient({sampling, read, upstream, {}, gradient}, launch);
  if (work) return work;
  visit_types(input.dtype, sampling.wide, [&]<class T, class Real>(T, Real) {
    if constexpr (!std::is_same_v<T, uint8_t>) {
      visit_reading<T, Real>(sampling, read, upstream, [&]<class R>(R) {
        if constexpr (R::taps > 1)
          work = plan<R>(sampling, input, read, upstream, gradient, launch);
      });
    }
  });
  return work;
}

}  // namespace stnkit

// Gathering: the forward pass of grid_sample and warp.
//
// A thread places its stencils once and then runs through its share of the channels. Taps are
// served by L1, so the bounds are memory latency and, for cubic stencils, L1's rate.
#pragma once

#include "cuda/reading.cuh"
#include "cuda/tap_offsets.cuh"

namespace stnkit {

template <class Real, int D>
struct Gather {
  using Index = IntegerOf<Real>;

  Tiling tiling;
  Points<Real, D> points;
  View<Index, D> input, output;
  Fill fill;
  int64_t input_step, output_step;  // from one of a thread's loads to the next

  static Gather of(const Sampling& sampling, const Image& input, const Image& output,
                   const TilingWish& wish, int width) {
    const int channels = wish.lanes * width;
    return {Tiling::of(output, wish),
            Points<Real, D>::of(sampling, input, output),
            View<Index, D>::of(input),
            View<Index, D>::of(output),
            sampling.fill,
            channels * input.channel_stride,
            channels * output.channel_stride};
  }

  // The block's first channel. Threads add their own offsets, so this can sit in a register that
  // the warp shares.
  template <class T>
  STN_DEVICE Pixels<T> first_input(int64_t item) const {
    return input.template item<T>(points.image_of(item)) +
           tiling.first_channel() * input.channel_stride;
  }
  template <class T>
  STN_DEVICE Pixels<T> first_output(int64_t item) const {
    return output.template item<T>(item) + tiling.first_channel() * output.channel_stride;
  }

  template <int W, class Stencil>
  STN_DEVICE auto taps_of(const Stencil& stencil) const {
    return taps_anywhere(stencil, input.stride, tiling.lane() * W * Index(input.channel_stride));
  }

  // Starts fetching one tap of each of the next `count` loads. Neighbours fetch the other taps.
  template <int kMost, class T, class Taps>
  STN_DEVICE void prefetch_run(Pixels<T> from, const Taps& taps, int count) const {
    Index corner = taps.base;
    for (const auto& along : taps.offsets.along) corner += along[0];
    STN_UNROLL
    for (int u = 0; u < kMost; ++u, from = from + input_step) {
      if (u < count && is_inside(corner)) prefetch(displaced(from.at, corner));
    }
  }

  template <int W>
  STN_DEVICE Index output_offset(const PerAxis<Index, D>& pixel) const {
    return output.offset(pixel) + tiling.lane() * W * Index(output.channel_stride);
  }

  // The fill of one channel of this thread's `load`-th load.
  template <int W>
  STN_DEVICE Real fill_of(int load, int channel) const {
    const int64_t at =
        (tiling.first_channel() + (load * tiling.lanes + tiling.lane()) * W + channel) *
        fill.stride;
    if (sizeof(Real) == 8 && input.dtype == Dtype::float64)
      return static_cast<const double*>(fill.data)[at];
    return static_cast<const float*>(fill.data)[at];
  }
};

template <class R, class T = R::T, class Real = R::Real, int D = R::D, int W = R::W>
__global__ void __launch_bounds__(kBlock, R::blocks)
    gather_kernel(const __grid_constant__ Gather<Real, D> call) {
  using Index = IntegerOf<Real>;
  const Tiling& tiling = call.tiling;
  // Threads past the batch's end repeat its last item, and store the same values again.
  const int64_t item = smaller(tiling.item<R::stacked>(), tiling.items - 1);
  typename Locator<Real, D>::Matrices own;
  const auto locator = Locator<Real, D>::template of<R::stacked>(call.points, item, own);
  const auto input = call.template first_input<T>(item),
             output = call.template first_output<T>(item);
  const int loads = tiling.loads<W>();
  const bool has_fill = !R::lean && call.fill.data;

  for_each_point<R>(tiling, locator, [&](const auto& pixel, bool live, const auto& stencil) {
    const auto taps = call.template taps_of<W>(stencil);
    const Index place = call.template output_offset<W>(pixel);
    // An undefined point has no taps: a float image adds NaN to it, and an integer one the fill.
    Real fill_weight = has_fill ? stencil.fill_weight(call.points.geometry) : 0;
    if (stencil.undefined()) fill_weight = is_floating(call.input.dtype) ? Real(NAN) : Real(1);

    auto from = input, to = output;
    in_runs<R::loads>(loads, [&]<int U>(int done, Constant<U>) {
      Sums<Real, W> total[U];
      STN_UNROLL
      for (int u = 0; u < U; ++u, from = from + call.input_step) {
        const auto read = [&](Index tap) {
          return from.template read<Real, W>(tap, is_inside(tap));
        };
        total[u] = stencil.gather(taps.offsets, read, taps.base);
      }
      if constexpr (W > 1) {
        call.template prefetch_run<U>(from, taps, loads - done - U);
      }
      if (fill_weight != 0) {
        STN_UNROLL
        for (int i = 0; i < U * W; ++i) {
          const Real fill = has_fill ? call.template fill_of<W>(done + i / W, i % W) : 0;
          total[i / W].lane[i % W] += fill_weight * fill;
        }
      }
      STN_UNROLL
      for (int u = 0; u < U; ++u, to = to + call.output_step) {
        if (live) call.output.write_channels(to, place, total[u]);
      }
    });
  });
}

template <class T, class Real>
void gather(const Sampling& sampling, const Image& input, const Image& output,
            const Launch& launch) {
  visit_reading<T, Real>(sampling, input, output, [&]<class R>(R) {
    const TilingWish wish = R::stacked ? kStackedWish : wish_for_reading(input, output, R::W, true);
    enqueue_tiled(gather_kernel<R>, launch,
                  Gather<Real, R::D>::of(sampling, input, output, wish, R::W));
  });
}

}  // namespace stnkit

// The input's gradient by atomic additions: pooled per tile where that pays, and otherwise with
// one atomic a tap. Half-precision gradients are summed in float32 and rounded once.
#include "cuda/backward.cuh"
#include "cuda/plain_scatter.cuh"
#include "cuda/scatter.cuh"

namespace stnkit {
namespace {

template <class Kernel, class Real, int D, bool kStacked>
__global__ void __launch_bounds__(kBlock)
    direct_scatter(const __grid_constant__ Scatter<Real, D> call) {
  using Index = IntegerOf<Real>;
  const Tiling& tiling = call.tiling;
  const PerAxis<Index, D> pixel[] = {tiling.first_pixel<Index, D>()};
  const int64_t item = tiling.item<kStacked>();
  if (kStacked && item >= tiling.items) return;
  typename Locator<Real, D>::Matrices own;
  const auto locator = Locator<Real, D>::template of<kStacked>(call.points, item, own);
  if (!tiling.holds(pixel[0])) return;
  const PerAxis<Index, 1> place{call.upstream.offset(pixel[0])};
  int64_t channel = tiling.first_channel() + tiling.lane();
  int left = tiling.loads<1>();
  Real amount[1][1];
  read_amounts(call.upstream, item, place, channel, left, amount);
  const auto stencil = locator.template stencils<Kernel>(pixel)[0];
  const auto offsets = stencil.offsets(call.sums.stride);
  Real* image = call.image(item);
  _Pragma("unroll 1") while (left > 0) {
    Real* plane = image + channel * call.sums.channel_stride;
    const Real current = amount[0][0];
    read_amounts(call.upstream, item, place, channel += tiling.lanes, --left, amount);
    stencil.for_each(offsets, [&](Index tap, Real weight) {
      if (tap >= 0) atomicAdd(displaced(plane, tap), weight * current);
    });
  }
}

struct Rounding {
  const void* sums;
  void* target;
  int64_t count;
};

template <class Real, class T>
__global__ void __launch_bounds__(kBlock) round_sums(const __grid_constant__ Rounding call) {
  constexpr int kEach = 8;
  const int64_t first = int64_t(blockIdx.x) * kBlock * kEach + threadIdx.x;
  Real sums[kEach];
  STN_UNROLL
  for (int i = 0; i < kEach; ++i) {
    sums[i] = static_cast<const Real*>(call.sums)[smaller(first + i * kBlock, call.count - 1)];
  }
  STN_UNROLL
  for (int i = 0; i < kEach; ++i) {
    if (first + i * kBlock < call.count)
      static_cast<T*>(call.target)[first + i * kBlock] = to_element<T>(sums[i]);
  }
}

template <class Real>
void scatter(const Sampling& sampling, const Image& upstream, const Image& sums,
             const Launch& launch) {
  if (pooling_pays(sampling, upstream, sums))
    return pooled_scatter(sampling, upstream, sums, launch);
  const bool few_points = upstream.batch * upstream.pixels() < resident_threads();
  TilingWish wish;
  if (sums.is_channels_last()) wish.lanes = smaller(kWarp, 1 << bits_for(sums.channels));
  wish.group_channels = wish.lanes * (few_points ? 2 : 8);
  visit_stencil(sampling, [&]<class Kernel, int D>(Kernel, Constant<D>) {
    if constexpr (sizeof(Real) == 4 && kTaps<Kernel, D> <= 16) {
      if (should_stack(upstream)) {
        return enqueue_tiled(direct_scatter<Kernel, Real, D, true>, launch,
                             Scatter<Real, D>::of(sampling, upstream, sums, kStackedWish));
      }
    }
    enqueue_tiled(direct_scatter<Kernel, Real, D, false>, launch,
                  Scatter<Real, D>::of(sampling, upstream, sums, wish));
  });
}

}  // namespace

Work plan_atomic_scatter(Backward& call, Launch& launch) {
  const Image gradient = call.grad_input;
  const Dtype dtype = call.sampling.wide ? Dtype::float64 : Dtype::float32;
  const int64_t count = gradient.elements();
  Image sums = gradient;
  sums.dtype = dtype;
  if (dtype != gradient.dtype) sums.data = launch.scratch.take<std::byte>(count * size_of(dtype));
  const Work plain = plan_plain_scatter(call, sums, launch);
  return [=, &launch] {
    visit_precision(call.sampling.wide, [&]<class Real>(Real) {
      if (plain) {
        plain();
      } else {
        clear(sums, launch);
        scatter<Real>(call.sampling, call.upstream, sums, launch);
      }
      if (dtype == gradient.dtype) return;
      visit_element(gradient.dtype, [&]<class T>(T) {
        enqueue(round_sums<Real, T>, blocks_for(divide_up<int64_t>(count, 8)), kBlock, launch,
                Rounding{sums.data, gradient.data, count});
      });
    });
  };
}

}  // namespace stnkit

// The forward pass of grid_sample and warp: the choice of kernel, and the kernel for labels.
#include "backend.h"
#include "cuda/forward.cuh"
#include "cuda/sample.cuh"

namespace stnkit {
namespace {

template <class Bits, class Real, int D>
__global__ void __launch_bounds__(kBlock)
    copy_labels(const __grid_constant__ Gather<Real, D> call) {
  using Index = IntegerOf<Real>;
  const Tiling& tiling = call.tiling;
  const PerAxis<Index, D> pixel[] = {tiling.first_pixel<Index, D>()};
  const auto locator = Locator<Real, D>::of_block(call.points, tiling.item());
  if (!tiling.holds(pixel[0])) return;

  const auto stencil = locator.template stencils<Nearest>(pixel)[0];
  const bool filled =
      call.fill.data && (stencil.undefined() || stencil.fill_weight(call.points.geometry) != 0);
  const Bits* input = call.input.template item<Bits>(call.points.image_of(tiling.item())).at;
  Bits* output = call.output.template item<Bits>(tiling.item()).at + call.output.offset(pixel[0]);
  stencil.for_each(stencil.offsets(call.input.stride), [&](Index tap, Real) {
    for (int i = 0; i < tiling.loads<1>(); ++i) {
      const int64_t channel = tiling.first_channel() + tiling.lane() + i * tiling.lanes;
      Bits label =
          filled ? static_cast<const Bits*>(call.fill.data)[channel * call.fill.stride] : 0;
      if (tap >= 0) label = input[channel * call.input.channel_stride + tap];
      output[channel * call.output.channel_stride] = label;
    }
  });
}

void sample_labels(const Sampling& sampling, const Image& input, const Image& output,
                   const Launch& launch) {
  TilingWish wish = wish_for_reading(input, output, 1, true);
  wish.steps = 1;
  visit_bits(input.dtype, [&]<class Bits>(Bits) {
    visit_precision(sampling.wide, [&]<class Real>(Real) {
      visit_rank(sampling.rank, [&]<int D>(Constant<D>) {
        enqueue_tiled(copy_labels<Bits, Real, D>, launch,
                      Gather<Real, D>::of(sampling, input, output, wish, 1));
      });
    });
  });
}

}  // namespace

void sample(const Sampling& sampling, const Image& input, const Image& output, Launch& launch) {
  if (is_label(input.dtype)) return sample_labels(sampling, input, output, launch);
  if (try_resident_gather(sampling, input, output, launch)) return;
  const Image read = plan_scattered_reads(sampling, input, output, launch.scratch);
  if (!launch.scratch.enough()) return;
  copy_image(input, read, launch);
  if (try_plain_gather(sampling, read, output, launch)) return;
  visit_types(input.dtype, sampling.wide, [&]<class T, class Real>(T, Real) {
    gather<T, Real>(sampling, read, output, launch);
  });
}

}  // namespace stnkit

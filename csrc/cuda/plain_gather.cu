// The forward pass of plain calls, and the test for them.
#include "cuda/forward.cuh"
#include "cuda/plain.cuh"

namespace stnkit {
namespace {

template <class T, class Kernel, int D, bool kMatrix, int C, bool kRows, int P>
__global__ void __launch_bounds__(kBlock, C* kTaps<Kernel, D> > 48 ? 3 : 4)
    gather_kernel(const __grid_constant__ PlainCall<D> call) {
  PlainThread<Kernel, D, kMatrix, kRows, P> thread(call);
  thread.look_ahead();
  const auto input = thread.template first_channel<T>(call.input, thread.image());
  const auto output = thread.template first_channel<T>(call.output, thread.item);
  const auto point = thread.advance();

  const auto read = [&](auto tap, int channel) {
    const auto plane = input + channel * call.input.channel_stride;
    return plane.template read<float>(tap, is_inside(tap)).lane[0];
  };
  PerAxis<Sums<float, 1>, C> total[P];
  thread.for_each_stencil(point, kWantsShortcut<Kernel, D, C> && thread.are_interior(point),
                          [&](int p, const auto& stencil, const auto& taps) {
                            total[p] = values_of_channels<C, (sizeof(T) > 1)>(stencil, taps, read);
                          });
  STN_UNROLL
  for (int p = 0; p < P; ++p) {
    if (!point[p].live) continue;
    STN_UNROLL
    for (int c = 0; c < C; ++c)
      output.write(call.output.offset(point[p].pixel) + c * int(call.output.channel_stride),
                   total[p][c]);
  }
}

bool has_narrow_strides(const Image& image) {
  return image.channel_stride < kOffsetLimit<int32_t> &&
         larger(image.batch, image.batch_stride) <= INT32_MAX;
}

}  // namespace

bool has_plain_coordinates(const Sampling& sampling) {
  const auto& [grid, theta] = sampling.coordinates;
  if (larger(theta.batch_stride, grid.batch_stride) > INT32_MAX) return false;
  if (theta.data) {
    return theta.dtype == Dtype::float32 && !theta.projective && theta.column_stride == 1 &&
           theta.row_stride == sampling.rank + 1;
  }
  const bool aligned_pairs =
      (reinterpret_cast<uintptr_t>(grid.data) | grid.batch_stride * 4) % 8 == 0;
  return grid.dtype == Dtype::float32 && sampling.options.source != Source::displacement &&
         grid.channel_stride == 1 && (sampling.rank == 3 || aligned_pairs) &&
         pixel_stride(grid) == sampling.rank;
}

bool reads_in_rows(const Sampling& sampling, const Image& input) {
  const Filter filter = sampling.options.filter;
  const bool reflects = std::ranges::count(sampling.options.padding, Padding::reflection);
  return input.stride[0] == 1 &&
         (filter == Filter::bicubic || (filter == Filter::bilinear && !reflects));
}

bool is_plain(const Sampling& sampling, const Image& input, const Image& output) {
  const int rank = sampling.rank, taps = taps_of(sampling);
  const bool in_rows = reads_in_rows(sampling, input);
  const bool compiled = has_plain_kernel(rank, taps, in_rows, sampling.coordinates.theta.data) &&
                        (in_rows || input.channels <= 4);
  // Tiles must not be mostly overhang, and the blocks of an item must fit one launch.
  const bool tiles = output.size[0] >= 8 && output.size[rank - 1] >= 4 && output.size[1] <= 65535 &&
                     output.size[2] * output.channels <= 65535;
  return compiled && tiles && !sampling.wide && (input.channels <= 3 || input.channels % 4 == 0) &&
         has_narrow_strides(input) && has_narrow_strides(output) &&
         !(has_channel_vectors(input) && input.channels > 1) && has_common_rules(sampling) &&
         has_plain_coordinates(sampling);
}

bool try_plain_gather(const Sampling& sampling, const Image& input, const Image& output,
                      const Launch& launch) {
  if (!is_plain(sampling, input, output)) return false;
  visit_plain(
      sampling, input, reads_in_rows(sampling, input),
      [&]<class T, class Kernel, int D, bool kMatrix, int C, bool kRows>(
          T, Kernel, Constant<D>, Constant<kMatrix>, Constant<C>, Constant<kRows>) {
        // As many loads in flight as the registers hold.
        constexpr int loads = C * kTaps<Kernel, D>, P = loads <= 8 ? 4 : loads <= 48 ? 2 : 1;
        auto call = PlainCall<D>::of(sampling, input, output, P, 1, C);
        call.look_ahead(sampling, output, input);
        enqueue_plain(gather_kernel<T, Kernel, D, kMatrix, C, kRows, P>, output.batch, launch,
                      call);
      });
  return true;
}

}  // namespace stnkit

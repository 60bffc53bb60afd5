// The forward pass of flat calls, and the test for them.
#include "cuda/flat.cuh"
#include "cuda/forward.cuh"

namespace stnkit {
namespace {

template <class Real, int D>
struct Gather : Flat<Real, D> {
  int group_channels;  // to a block
  Divisor by_channels;
};

// An undefined point has no taps: a float image adds NaN to it. Adding -0 changes nothing.
template <class T, class Real, class Stencil, class Offsets>
STN_DEVICE Sums<Real, 1> value_at(const Stencil& stencil, const Offsets& offsets, bool is_undefined,
                                  Pixels<T> plane) {
  auto total = stencil.gather(
      offsets, [&](auto tap) { return plane.template read<Real>(tap, is_inside(tap)); });
  return total += {sizeof(T) > 1 && is_undefined ? NAN : -0.0f};
}

template <class Kernel, class Real, int D>
constexpr int kPoints = kTaps<Kernel, D> * sizeof(Real) <= 16 ? 2 : 1;

template <class T, class Real, class Kernel, int D>
__global__ void __launch_bounds__(kBlock) by_points(const __grid_constant__ Gather<Real, D> call) {
  constexpr int P = kPoints<Kernel, Real, D>;
  call.lookahead.fetch();
  const int first = blockIdx.y * call.group_channels;
  // Past the list's end, a thread repeats the last point.
  auto point = generate<P>([&](int p) {
    return call.point(min(int(blockIdx.x * P + p) * kBlock + int(threadIdx.x), call.points - 1));
  });
  const auto stencil = generate<P>([&](int p) { return call.template stencil<Kernel>(point[p]); });
  const auto offsets = generate<P>([&](int p) { return stencil[p].offsets(call.input.stride); });
  const int end = min(first + call.group_channels, call.channels);
  _Pragma("unroll 1") for (int channel = first; channel < end; ++channel) {
    const auto total = generate<P>([&](int p) {
      const int plane =
          point[p].image * call.input.batch_stride + channel * call.input.channel_stride;
      return value_at<T, Real>(stencil[p], offsets[p], stencil[p].undefined(),
                               Pixels<T>{call.input.data, {}}.displaced_by(plane));
    });
    STN_UNROLL
    for (int p = 0; p < P; ++p)
      Pixels<T>{call.output.data, {}}.write(point[p].output + channel * call.output.channel_stride,
                                            total[p]);
  }
}

// For dense channels-last images. A warp places 32 points, and then runs along their elements.
template <class T, class Real, class Kernel, int D>
__global__ void __launch_bounds__(kBlock)
    by_elements(const __grid_constant__ Gather<Real, D> call) {
  using Own = Stencil<Kernel, Real, D>;
  struct alignas(16) Placed {
    typename Own::Offsets offsets;
    Real weight[D][Kernel::taps];
    int image;  // an offset
    bool is_undefined;
  };
  __shared__ Placed all[kBlock];
  const int lane = threadIdx.x % kWarp, first = blockIdx.x * kBlock + threadIdx.x - lane;
  if (first >= call.points) return;
  call.lookahead.fetch();
  const auto point = call.point(min(first + lane, call.points - 1));
  auto stencil = call.template stencil<Kernel>(point);
  Placed own{stencil.offsets(call.input.stride),
             {},
             point.image * call.input.batch_stride,
             stencil.undefined()};
  STN_UNROLL
  for (int i = 0; i < D * Kernel::taps; ++i)
    own.weight[i % D][i / D] = stencil.axis[i % D].weight[i / D];
  all[threadIdx.x] = own;
  __syncwarp();

  const auto output = Pixels<T>{call.output.data, {}}.displaced_by(first * call.channels);
  const int elements = min(kWarp, call.points - first) * call.channels;
  constexpr int kInFlight = kPoints<Kernel, Real, D>;
  _Pragma("unroll 1") for (int start = lane; start < elements; start += kInFlight * kWarp) {
    const auto element =
        generate<kInFlight>([&](int i) { return min(start + i * kWarp, elements - 1); });
    const auto total = generate<kInFlight>([&](int i) {
      int number = element[i];
      const int channel = call.by_channels.peel(number);
      const Placed placed = all[threadIdx.x - lane + number];
      STN_UNROLL
      for (int k = 0; k < D * Kernel::taps; ++k)
        stencil.axis[k % D].weight[k / D] = placed.weight[k % D][k / D];
      return value_at<T, Real>(stencil, placed.offsets, placed.is_undefined,
                               Pixels<T>{call.input.data, {}}.displaced_by(placed.image + channel));
    });
    STN_UNROLL
    for (int i = 0; i < kInFlight; ++i) output.write(element[i], total[i]);
  }
}

bool is_narrow(const Image& image) {
  return larger(image.elements(), image.extent()) <= INT32_MAX - 2 * kBlock;
}

}  // namespace

bool can_flatten(const Sampling& sampling, const Image& image, const Image& points) {
  const Image& grid = sampling.coordinates.grid;
  const int rank = sampling.rank;
  const bool can = grid.data && rank > 1 && sampling.options.filter != Filter::bicubic &&
                   sampling.options.source != Source::displacement && !sampling.fill.data &&
                   sampling.wide == (image.dtype == Dtype::float64) &&
                   grid.dtype == (sampling.wide ? Dtype::float64 : Dtype::float32) &&
                   !sampling.is_derivative();
  return can && grid.channel_stride == 1 && pixel_stride(grid) == rank &&
         grid.batch_stride % rank == 0 &&
         (rank > 2 || reinterpret_cast<uintptr_t>(grid.data) % (2 * size_of(grid.dtype)) == 0) &&
         pixel_stride(points) >= 0 && is_narrow(grid) && is_narrow(image) && is_narrow(points);
}

bool try_flat_gather(const Sampling& sampling, const Image& input, const Image& output,
                     const Launch& launch) {
  if (!can_flatten(sampling, input, output)) return false;
  const int64_t points = output.batch * output.pixels();
  const bool in_pixels = input.is_channels_last() &&
                         (input.channels > 3 || input.channels * size_of(input.dtype) > 12);
  // Many channels side by side, or few points, are better shared out by the general kernel.
  const bool pays =
      input.channels <= (has_channel_vectors(input) ? 16 : 64) && 8 * points >= resident_threads();
  if (in_pixels && !(pays && output.is_channels_last() && output.is_dense())) return false;
  visit_flat(
      sampling, input.dtype,
      [&]<class T, class Real, class Kernel, int D>(T, Real, Kernel, Constant<D>) {
        Gather<Real, D> call{Flat<Real, D>::of(sampling, input, output)};
        call.by_channels = Divisor::of(input.channels);
        const int64_t groups =
            in_pixels ? 1 : larger(divide_up(4 * resident_threads(), points), input.channels / 16);
        call.group_channels = divide_up(input.channels, smaller<int64_t>(groups, 65535));
        const dim3 blocks(
            blocks_for(divide_up<int64_t>(points, in_pixels ? 1 : kPoints<Kernel, Real, D>)),
            divide_up<int64_t>(input.channels, call.group_channels));
        if (input.channels <= 4 && blocks.y == 1) {
          call.lookahead = Lookahead(blocks.x);
          call.lookahead.add(sampling.coordinates.grid);
          if ((input.channel_stride <= 1 || output.pixels() <= kBlock) &&
              reads_most_of(sampling, input, output))
            call.lookahead.add(input);
        }
        enqueue(in_pixels ? by_elements<T, Real, Kernel, D> : by_points<T, Real, Kernel, D>, blocks,
                kBlock, launch, call);
      });
  return true;
}

}  // namespace stnkit

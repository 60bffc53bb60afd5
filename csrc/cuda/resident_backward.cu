// Either gradient, or both, for lists of scattered points in small planes. A block takes its
// channels one by one. It sums a plane of the input's gradient in shared memory, and adds that
// channel's part of the grid's gradient atomically.
#include "cuda/backward.cuh"
#include "cuda/clear.cuh"
#include "cuda/plain_gradient.cuh"
#include "cuda/resident.cuh"

namespace stnkit {
namespace {

// `output` stands for the upstream gradient here.
struct Gradients : Resident {
  void* grad_input;
  float* grad_grid;
  int sums_size;  // in vectors
};

template <class T>
__global__ void __launch_bounds__(2 * Resident::kThreads)
    gradients_kernel(const __grid_constant__ Gradients call) {
  extern __shared__ uint4 shared[];
  float* sums = reinterpret_cast<float*>(shared);
  T* plane = reinterpret_cast<T*>(shared + call.sums_size);
  int item = blockIdx.x;
  const int first = call.groups.peel(item) * call.group_channels;
  const int end = min(first + call.group_channels, call.channels);
  const float2* grid = call.grid + item * call.grid_stride;
  float* grad_grid = call.grad_grid + 2 * int64_t(item) * call.points;

  if (call.grad_grid) call.fetch_planes(plane, item, first, 1);
  for (int i = threadIdx.x; i < call.sums_size; i += blockDim.x) shared[i] = {};
  _Pragma("unroll 1") for (int channel = first; channel < end; ++channel) {
    const auto upstream = call.output.item<T>(item) + channel * call.output.channel_stride;
    const auto read_point = [&](int number) {
      const float2 point = __ldg(displaced(grid, number));
      return float3{point.x, point.y, upstream.template read<float>(number).lane[0]};
    };
    if (call.grad_grid && channel + 1 < end) {
      const T* next =
          (call.input.item<T>(call.index[item]) + (channel + 1) * call.input.channel_stride).at;
      constexpr int kLine = 128 / sizeof(T);
      for (int i = threadIdx.x * kLine; i < call.pixels; i += blockDim.x * kLine)
        prefetch(next + i);
    }
    call.for_each_point(read_point, [&](int number, float3 point) {
      const auto stencil = call.stencil_at({point.x, point.y});
      const auto taps = taps_in_rows(stencil, call.input.stride, 0);
      if (call.grad_grid) {
        const auto by_position = stencil.slopes(
            taps.offsets,
            [&](RowOffset tap) { return tap.inside ? point.z * read_resident(plane, tap) : 0; },
            taps.base);
        add_atomically(displaced(grad_grid, 2 * number),
                       grid_gradient(call.geometry, by_position).values);
      }
      if (!call.grad_input) return;
      stencil.for_each(
          taps.offsets,
          [&](RowOffset tap, float weight) {
            if (tap.inside) atomicAdd(sums + tap.row + tap.column, weight * point.z);
          },
          taps.base);
    });
    __syncthreads();
    if (call.grad_grid && channel + 1 < end) call.fetch_planes(plane, item, channel + 1, 1);
    if (!call.grad_input) continue;
    T* gradient =
        static_cast<T*>(call.grad_input) + (int64_t(item) * call.channels + channel) * call.pixels;
    _Pragma("unroll 4") for (int i = threadIdx.x; i < call.pixels; i += blockDim.x) {
      gradient[i] = to_element<T>(sums[i]);
      sums[i] = 0;
    }
  }
}

}  // namespace

Work plan_resident_backward(Backward& backward, Launch& launch) {
  const Sampling& sampling = backward.sampling;
  const Image &gradient = backward.grad_input, &upstream = backward.upstream;
  const Image grad_grid = backward.grad_coordinates.grid;
  const Image& image = grad_grid.data ? backward.input : gradient;
  const int64_t waves = Resident::waves(sampling, image, upstream);
  const bool owns_planes = !sampling.index.data && gradient.batch == upstream.batch &&
                           Resident::is_dense_planar(gradient);
  if (waves < 1 || (gradient.data && !owns_planes) || !takes_pairs(grad_grid)) return {};
  const int64_t sums_size =
      gradient.data ? divide_up<int64_t>(image.pixels(), kVectorWidth<float>) : 0;
  const int64_t bytes =
      sums_size * kVectorBytes + (grad_grid.data ? image.pixels() * size_of(image.dtype) : 0);
  if (bytes > shared_room()) return {};

  const int threads = Resident::kThreads * (2 * (bytes + kKeptBack) > shared_room() ? 2 : 1);
  const int channels = clamp(waves * threads / Resident::kThreads / 4, int64_t(1), image.channels);
  const Gradients call{Resident::of(sampling, image, upstream, channels), gradient.data,
                       static_cast<float*>(grad_grid.data), int(sums_size)};
  backward.grad_coordinates = {};
  return [call, grad_grid, threads, bytes, dtype = image.dtype, items = upstream.batch, &launch] {
    clear(Bytes::of(grad_grid), launch);
    visit_element(dtype, [&]<class T>(T) {
      if constexpr (sizeof(T) == 2 || sizeof(T) == 4)
        enqueue_resident(gradients_kernel<T>, items, threads, launch, call, bytes);
    });
  };
}

}  // namespace stnkit

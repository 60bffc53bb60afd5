// The forward pass for lists of scattered points in small planes.
//
// Read in place, every tap would cost a memory sector. So a block copies whole planes into shared
// memory, and then runs through the item's points. The bound is the conflicts between its banks.
#include <cuda_pipeline.h>

#include "cuda/forward.cuh"
#include "cuda/plain.cuh"
#include "cuda/reading.cuh"

namespace stnkit {
namespace {

constexpr int kThreads = 512;
constexpr int kInFlight = 4;  // points

struct Resident {
  Geometry<float, 2> geometry;
  ImageIndex index;
  const float2* grid;
  int64_t grid_stride;  // per item
  View<int, 2> input, output;
  int pixels, points;  // in a plane of each
  int channels, group_channels;
  Divisor groups;
  bool in_vectors;  // planes start and end on whole vectors
};

template <class T>
__global__ void __launch_bounds__(kThreads, 2)
    resident_kernel(const __grid_constant__ Resident call) {
  extern __shared__ uint4 shared[];
  T* planes = reinterpret_cast<T*>(shared);
  int item = blockIdx.x;
  const int first = call.groups.peel(item) * call.group_channels;
  const int channels = min(call.group_channels, call.channels - first);
  const T* source =
      (call.input.item<T>(checked_image(call.index, item)) + first * call.input.channel_stride).at;
  const int count = channels * call.pixels, step = call.in_vectors ? kVectorWidth<T> : 1;
  _Pragma("unroll 4") for (int i = threadIdx.x * step; i < count; i += kThreads * step) {
    if (call.in_vectors) {
      __pipeline_memcpy_async(planes + i, source + i, kVectorBytes);
    } else {
      planes[i] = __ldg(source + i);
    }
  }
  __pipeline_commit();

  const auto geometry = plain_geometry<true>(call.geometry);
  const float2* grid = call.grid + item * call.grid_stride;
  const auto output = call.output.item<T>(item) + first * call.output.channel_stride;
  // Past the list's end, a thread repeats the last point.
  const auto number = [&](int start, int p) { return min(start + p * kThreads, call.points - 1); };
  const auto read_points = [&](int start) {
    return generate<kInFlight>([&](int p) { return __ldg(displaced(grid, number(start, p))); });
  };
  auto next = read_points(threadIdx.x);
  __pipeline_wait_prior(0);
  __syncthreads();

  _Pragma("unroll 1") for (int start = threadIdx.x; start < call.points;
                           start += kInFlight * kThreads) {
    const auto now = next;
    next = read_points(start + kInFlight * kThreads);
    STN_UNROLL
    for (int p = 0; p < kInFlight; ++p) {
      const Stencil<Linear, float, 2> stencil(
          geometry, grid_position(geometry, PerAxis<float, 2>{now[p].x, now[p].y}, {}));
      const auto taps = taps_in_rows(stencil, call.input.stride, 0);
      const float undefined = stencil.undefined() ? NAN : -0.0f;
      const T* plane = planes;
      int at = number(start, p), left = channels;
      _Pragma("unroll 1") do {
        const auto read = [&](RowOffset tap) {
          return to_real<float>(tap.inside ? plane[tap.row + tap.column] : T{});
        };
        output.write(at, Sums<float, 1>{stencil.gather(taps.offsets, read, taps.base) + undefined});
        plane += call.pixels, at += call.points;
      }
      while (--left);
    }
  }
}

bool is_dense_planar(const Image& image) {
  const Image dense = image.dense(nullptr, image.dtype, false);
  return image.channel_stride == dense.channel_stride &&
         std::ranges::equal(image.stride, dense.stride);
}

}  // namespace

bool try_resident_gather(const Sampling& sampling, const Image& input, const Image& output,
                         const Launch& launch) {
  const bool can =
      sampling.rank == 2 && sampling.options.filter == Filter::bilinear && !sampling.wide &&
      is_floating(input.dtype) && is_point_list(sampling, output) && is_dense_planar(input) &&
      is_dense_planar(output) && reads_in_rows(sampling, input) && has_common_rules(sampling) &&
      has_plain_coordinates(sampling) && output.channels * output.pixels() < kOffsetLimit<int32_t>;
  // A block's points must repay its copy, and there must be blocks enough to fill the GPU.
  if (!can || output.pixels() < larger<int64_t>(2 * kThreads, input.pixels() / 8)) return false;
  // Two blocks to a processor let one copy while the other gathers.
  const int64_t room = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin) / 2 - 1024;
  const int64_t plane_bytes = input.pixels() * size_of(input.dtype);
  const int64_t waves = output.batch * output.channels * kThreads / resident_threads();
  if (plane_bytes > room || waves < 1) return false;

  const int group_channels =
      smaller(clamp(waves / 4, int64_t(1), room / plane_bytes), input.channels);
  const Image& grid = sampling.coordinates.grid;
  const Resident call{Geometry<float, 2>::of(sampling.options, input.size, output.size),
                      sampling.index,
                      static_cast<const float2*>(grid.data),
                      grid.batch_stride / 2,
                      View<int, 2>::of(input),
                      View<int, 2>::of(output),
                      int(input.pixels()),
                      int(output.pixels()),
                      int(input.channels),
                      group_channels,
                      Divisor::of(divide_up<int64_t>(input.channels, group_channels)),
                      is_vector_aligned(input, {input.pixels(), input.batch_stride})};
  visit_element(input.dtype, [&]<class T>(T) {
    if constexpr (sizeof(T) == 2 || sizeof(T) == 4) {
      check(cudaFuncSetAttribute(resident_kernel<T>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                 room));
      enqueue(resident_kernel<T>, checked_count(output.batch * call.groups.value), kThreads, launch,
              call, group_channels * plane_bytes);
    }
  });
  return true;
}

}  // namespace stnkit

// What the kernels for lists of scattered points in small planes share.
//
// Read in place, every tap would cost a memory sector. So a block keeps whole planes in shared
// memory, and runs through the item's points. The bound is the conflicts between its banks.
#pragma once

#include <cuda_pipeline.h>

#include "cuda/plain.cuh"
#include "cuda/reading.cuh"

namespace stnkit {

struct Resident {
  static constexpr int kThreads = 512;
  static constexpr int kInFlight = 4;  // points

  Geometry<float, 2> geometry;
  ImageIndex index;
  const float2* grid;
  int64_t grid_stride;  // per item
  View<int, 2> input, output;
  int pixels, points;  // in a plane of each
  int channels, group_channels;
  Divisor groups;
  bool in_vectors;  // the input's planes start and end on whole vectors

  // How many times the call would fill the GPU with a block a plane, or 0 if it does not suit.
  static int64_t waves(const Sampling& sampling, const Image& input, const Image& output) {
    const bool can = sampling.rank == 2 && sampling.options.filter == Filter::bilinear &&
                     !sampling.wide && is_floating(input.dtype) &&
                     is_point_list(sampling, output) && is_dense_planar(input) &&
                     is_dense_planar(output) && reads_in_rows(sampling, input) &&
                     has_common_rules(sampling) && has_plain_coordinates(sampling) &&
                     output.channels * output.pixels() < kOffsetLimit<int32_t>;
    // A block's points must repay its copy.
    if (!can || output.pixels() < larger<int64_t>(2 * kThreads, input.pixels() / 8)) return 0;
    return output.batch * output.channels * kThreads / resident_threads();
  }

  static Resident of(const Sampling& sampling, const Image& input, const Image& output,
                     int group_channels) {
    const Image& grid = sampling.coordinates.grid;
    return {Geometry<float, 2>::of(sampling.options, input.size, output.size),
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
  }

  static bool is_dense_planar(const Image& image) {
    return pixel_stride(image) == 1 &&
           (image.channels == 1 || image.channel_stride == image.pixels());
  }

  // Starts copying `count` planes of an item's image into shared memory.
  template <class T>
  STN_DEVICE void fetch_planes(T* planes, int item, int first_channel, int count) const {
    const T* source =
        (input.item<T>(checked_image(index, item)) + first_channel * input.channel_stride).at;
    const int step = in_vectors ? kVectorWidth<T> : 1;
    _Pragma("unroll 4") for (int i = threadIdx.x * step; i < count * pixels;
                             i += blockDim.x * step) {
      if (in_vectors) {
        __pipeline_memcpy_async(planes + i, source + i, kVectorBytes);
      } else {
        planes[i] = __ldg(source + i);
      }
    }
    __pipeline_commit();
  }

  // Calls visit(stencil, taps), by the short way if all the threads that are here can take it.
  template <bool kShortcut = true, class Visit>
  STN_DEVICE void with_stencil(float x, float y, Visit visit) const {
    using Own = Stencil<Linear, float, 2>;
    const auto plain = plain_geometry<true>(geometry);
    const auto position = grid_position(plain, PerAxis<float, 2>{x, y}, {});
    const auto in_rows = [&](const Own& stencil) {
      visit(stencil, taps_in_rows(stencil, input.stride, 0));
    };
    if (kShortcut && __all_sync(__activemask(), Own::is_plain(plain, position)))
      return in_rows(Own(position));
    in_rows(Own(plain, position));
  }

  struct Nothing {
    STN_DEVICE void operator()() const {}
  };

  // Waits for the planes, and then calls visit(number, read(number)) for the thread's points, which
  // it reads well ahead. Unless `kOnce`, the last point is repeated to fill a run. One thread of
  // the block calls halfway() on its way.
  template <bool kOnce, class Read, class Visit, class Halfway = Nothing>
  STN_DEVICE void for_each_point(Read read, Visit visit, Halfway halfway = {}) const {
    const auto read_run = [&](int start) {
      return generate<kInFlight>(
          [&](int p) { return read(min(start + p * int(blockDim.x), points - 1)); });
    };
    auto next = read_run(threadIdx.x);
    __pipeline_wait_prior(0);
    __syncthreads();
    const int step = kInFlight * blockDim.x;
    _Pragma("unroll 1") for (int start = threadIdx.x; start < points; start += step) {
      const auto now = next;
      next = read_run(start + step);
      if (start == (points / 2 & -step)) halfway();
      STN_UNROLL
      for (int p = 0; p < kInFlight; ++p) {
        const int number = start + p * blockDim.x;
        if (!kOnce || number < points) visit(min(number, points - 1), now[p]);
      }
    }
  }
};

template <class T>
STN_DEVICE float read_resident(const T* plane, RowOffset tap) {
  return to_real<float>(tap.inside ? plane[tap.row + tap.column] : T{});
}

// The bytes of shared memory that CUDA keeps back for each block.
inline constexpr int kKeptBack = 1024;

// What a block can have, less a little for its own variables.
inline int shared_room() { return attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin) - 256; }

template <class Arguments>
void enqueue_resident(void (*kernel)(Arguments), int64_t items, int threads, const Launch& launch,
                      const Arguments& call, size_t shared_bytes) {
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_room()));
  enqueue(kernel, checked_count(items * call.groups.value), threads, launch, call, shared_bytes);
}

}  // namespace stnkit

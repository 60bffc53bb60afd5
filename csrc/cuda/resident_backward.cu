// Either gradient, or both, for lists of scattered points in small planes. A block takes its
// channels one by one. It sums a plane of the input's gradient in shared memory, and adds that
// channel's part of the grid's gradient atomically.
//
// As in the pool, the sums are integers on a scale that cannot overflow. Here that follows from the
// plane's largest amount and the most points that share a pixel. Amounts that the scale would not
// serve are added afterwards as floats, which is slower.
#include "cuda/backward.cuh"
#include "cuda/clear.cuh"
#include "cuda/fixed_point.cuh"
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

// Adds units(weight) to each tap. One that is outside goes to a spare word, which is cheaper than a
// branch.
template <class Stencil, class Taps, class Units>
STN_DEVICE void add_units(int* sums, int* spare, const Stencil& stencil, const Taps& taps,
                          Units units) {
  const auto add = [&](RowOffset tap, float weight) {
    atomicAdd(tap.inside ? sums + tap.row + tap.column : spare, units(weight));
  };
  stencil.for_each(taps.offsets, add, taps.base);
}

// As integers these order as the magnitudes do, with NaN above all.
STN_DEVICE int magnitude_bits(float value) { return __float_as_int(value) & INT32_MAX; }

STN_DEVICE void raise_to(int& shared, int own) {
  own = most_in_warp(own);
  if (threadIdx.x % kWarp == 0) atomicMax(&shared, own);
}

template <class T>
__global__ void __launch_bounds__(2 * Resident::kThreads)
    gradients_kernel(const __grid_constant__ Gradients call) {
  extern __shared__ int4 shared[];
  __shared__ int most_points, largest[2];  // the second for even and odd channels
  __shared__ int spares[kWarp];
  int* const spare = spares + threadIdx.x % kWarp;
  int* const units = reinterpret_cast<int*>(shared);
  float* const sums = reinterpret_cast<float*>(shared);
  T* const plane = reinterpret_cast<T*>(shared + call.sums_size);
  int item = blockIdx.x;
  const int first = call.groups.peel(item) * call.group_channels;
  const int end = min(first + call.group_channels, call.channels);
  const float2* grid = call.grid + item * call.grid_stride;
  float* grad_grid = call.grad_grid + 2 * int64_t(item) * call.points;
  const auto upstream = call.output.item<T>(item);
  const auto reader = [&](int channel) {
    return [=, amounts = opaque(upstream + channel * call.points)](int number) {
      const float2 point = __ldg(displaced(grid, number));
      return float3{point.x, point.y, amounts.template read<float>(number).lane[0]};
    };
  };
  const auto find_largest = [&](int channel) {
    constexpr int kInFlight = 6;
    int own = 0;
    _Pragma("unroll 1") for (int start = threadIdx.x; start < call.points;
                             start += kInFlight * blockDim.x) {
      const auto amounts = generate<kInFlight>([&](int i) {
        const int number = min(start + i * int(blockDim.x), call.points - 1);
        return upstream.template read<float>(channel * call.points + number).lane[0];
      });
      for (const float amount : amounts.values) own = max(own, magnitude_bits(amount));
    }
    raise_to(largest[channel % 2], own);
  };

  if (call.grad_grid) call.fetch_planes(plane, item, first, 1);
  if (call.grad_input) {
    for (int i = threadIdx.x; i < call.sums_size; i += blockDim.x) shared[i] = {};
    if (threadIdx.x == 0) most_points = largest[0] = largest[1] = 0;
    call.for_each_point<true>(reader(first), [&](int, float3 point) {
      call.with_stencil<false>(point.x, point.y, [&](const auto& stencil, const auto& taps) {
        add_units(units, spare, stencil, taps, [](float) { return 1; });
      });
    });
    find_largest(first);
    __syncthreads();
    int own_most = 0;
    for (int i = threadIdx.x; i < call.sums_size; i += blockDim.x) {
      const int4 counts = shared[i];
      own_most = max(max(own_most, max(counts.x, counts.y)), max(counts.z, counts.w));
      shared[i] = {};
    }
    raise_to(most_points, own_most);
    __syncthreads();
  }

  _Pragma("unroll 1") for (int channel = first; channel < end; ++channel) {
    const int next = channel + 1;
    const auto fixed = FixedPoint::under(__int_as_float(largest[channel % 2]) * most_points);
    // The thread's first and last points that are left over.
    int left_from = INT32_MAX, left_to = -1;
    const auto read = reader(channel);
    const auto take = [&](int number, float3 point) {
      const bool is_served = fixed.serves(point.z);
      if (!is_served && point.z != 0) left_from = min(left_from, number), left_to = number;
      call.with_stencil(point.x, point.y, [&](const auto& stencil, const auto& taps) {
        if (call.grad_grid) {
          const auto by_position =
              slopes_over_channels(stencil, taps, PerAxis<float, 1>{point.z},
                                   [&](RowOffset tap, int) { return read_resident(plane, tap); });
          add_atomically(displaced(grad_grid, 2 * number),
                         grid_gradient(call.geometry, by_position).values);
        }
        const float scaled = is_served ? point.z * fixed.scale : 0;
        if (call.grad_input)
          add_units(units, spare, stencil, taps,
                    [&](float weight) { return __float2int_rn(weight * scaled); });
      });
    };
    call.for_each_point<true>(read, take, [&] {
      // With only the grid's gradient to make, a second block hides the wait.
      if (next == end || !call.grad_input) return;
      prefetch_run((upstream + next * call.points).at, min(call.points, 1 << 16) * sizeof(T));
      if (!call.grad_grid) return;
      prefetch_run((call.input.item<T>(call.index[item]) + next * call.input.channel_stride).at,
                   call.pixels * sizeof(T));
    });
    __syncthreads();
    if (call.grad_grid && next < end) call.fetch_planes(plane, item, next, 1);
    if (!call.grad_input) continue;

    if (threadIdx.x == 0) largest[channel % 2] = 0;
    float3 point = left_to >= 0 ? read(left_from) : float3{};
    if (next < end) find_largest(next);
    for (int i = threadIdx.x; i < call.sums_size; i += blockDim.x) {
      const int4 whole = shared[i];
      const float unit = fixed.unit;
      reinterpret_cast<float4*>(sums)[i] = {whole.x * unit, whole.y * unit, whole.z * unit,
                                            whole.w * unit};
    }
    __syncthreads();
    _Pragma("unroll 1") while (left_from <= left_to) {
      const float3 now = point;
      if ((left_from += blockDim.x) <= left_to) point = read(left_from);
      if (fixed.serves(now.z) || now.z == 0) continue;
      call.with_stencil<false>(now.x, now.y, [&](const auto& stencil, const auto& taps) {
        const auto add = [&](RowOffset tap, float weight) {
          if (tap.inside) atomicAdd(sums + tap.row + tap.column, weight * now.z);
        };
        stencil.for_each(taps.offsets, add, taps.base);
      });
    }
    __syncthreads();
    T* gradient =
        static_cast<T*>(call.grad_input) + (int64_t(item) * call.channels + channel) * call.pixels;
    _Pragma("unroll 4") for (int i = threadIdx.x; i < call.pixels; i += blockDim.x) {
      gradient[i] = to_element<T>(sums[i]);
      sums[i] = 0;
    }
  }
}

// Blocks take equal times, so it is their last wave that decides. Each also counts its points once.
int channels_to_a_block(const Image& upstream, int64_t blocks_at_once) {
  const auto cost = [&](int64_t each) {
    return divide_up(upstream.batch * divide_up(upstream.channels, each), blocks_at_once) *
           (each + 1);
  };
  int best = 1;
  for (int each = 2; each <= smaller<int64_t>(upstream.channels, 8); ++each)
    best = cost(each) < cost(best) ? each : best;
  return best;
}

}  // namespace

Work plan_resident_backward(Backward& backward, Launch& launch) {
  const Sampling& sampling = backward.sampling;
  const Image &gradient = backward.grad_input, &upstream = backward.upstream;
  const Image grad_grid = backward.grad_coordinates.grid;
  const Image& image = grad_grid.data ? backward.input : gradient;
  const bool owns_planes =
      sampling.is_one_to_one(gradient, upstream) && Resident::is_dense_planar(gradient);
  if (Resident::waves(sampling, image, upstream) < 1 || (gradient.data && !owns_planes) ||
      !takes_pairs(grad_grid))
    return {};
  const int64_t sums_size =
      gradient.data ? divide_up<int64_t>(image.pixels(), kVectorWidth<float>) : 0;
  const int64_t bytes =
      sums_size * kVectorBytes + (grad_grid.data ? image.pixels() * size_of(image.dtype) : 0);
  if (bytes > shared_room()) return {};

  const int threads = Resident::kThreads * (2 * (bytes + kKeptBack) > shared_room() ? 2 : 1);
  const int channels = channels_to_a_block(upstream, resident_threads() / threads);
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

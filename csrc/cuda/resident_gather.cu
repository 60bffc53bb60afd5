// The forward pass for lists of scattered points in small planes.
#include "cuda/forward.cuh"
#include "cuda/resident.cuh"

namespace stnkit {
namespace {

struct Gather : Resident {
  Lookahead lookahead;
};

template <class T>
__global__ void __launch_bounds__(Resident::kThreads, 2)
    gather_kernel(const __grid_constant__ Gather call) {
  extern __shared__ uint4 shared[];
  T* planes = reinterpret_cast<T*>(shared);
  int item = blockIdx.x;
  const int first = call.groups.peel(item) * call.group_channels;
  const int channels = min(call.group_channels, call.channels - first);
  call.fetch_planes(planes, item, first, channels);

  const float2* grid = call.grid + item * call.grid_stride;
  const auto output = call.output.item<T>(item) + first * call.output.channel_stride;
  const auto read_point = [&](int number) { return __ldg(displaced(grid, number)); };
  call.lookahead.fetch();
  call.for_each_point<false>(read_point, [&](int at, float2 point) {
    call.with_stencil(point.x, point.y, [&](const auto& stencil, const auto& taps) {
      const float undefined = stencil.undefined() ? NAN : -0.0f;
      const T* plane = planes;
      int left = channels;
      _Pragma("unroll 1") do {
        const auto read = [&](RowOffset tap) { return read_resident(plane, tap); };
        output.write(at, Sums<float, 1>{stencil.gather(taps.offsets, read, taps.base) + undefined});
        plane += call.pixels, at += call.points;
      }
      while (--left);
    });
  });
}

}  // namespace

bool try_resident_gather(const Sampling& sampling, const Image& input, const Image& output,
                         const Launch& launch) {
  const int64_t waves = Resident::waves(sampling, input, output);
  if (waves < 1) return false;
  // Two blocks to a processor let one copy while the other gathers.
  const int64_t room = shared_room() / 2 - kKeptBack,
                plane_bytes = input.pixels() * size_of(input.dtype);
  if (plane_bytes > room) return false;
  const int channels = smaller(clamp(waves / 4, int64_t(1), room / plane_bytes), input.channels);
  visit_element(input.dtype, [&]<class T>(T) {
    if constexpr (sizeof(T) == 2 || sizeof(T) == 4) {
      Gather call{Resident::of(sampling, input, output, channels)};
      call.lookahead = Lookahead(output.batch * call.groups.value);
      if (sampling.is_one_to_one(input, output)) call.lookahead.add(input);
      enqueue_resident(gather_kernel<T>, output.batch, Resident::kThreads, launch, call,
                       channels * plane_bytes);
    }
  });
  return true;
}

}  // namespace stnkit

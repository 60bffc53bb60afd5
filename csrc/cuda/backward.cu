// Chooses how each gradient of grid_sample and warp is computed.
#include "backend.h"
#include "cuda/backward.cuh"
#include "cuda/clear.cuh"
#include "cuda/forward.cuh"
#include "cuda/reading.cuh"

namespace stnkit {
namespace {

// Sorting costs several launches and some work per point, and then serves every channel with no
// atomics. It wins where there are many channels that a tile could not pool well.
bool sorting_pays(const Sampling& sampling, const Image& upstream, const Image& gradient) {
  const int64_t points = upstream.batch * upstream.pixels();
  const bool large = upstream.elements() * taps_of(sampling) >= (1 << 23);
  // In long lists, neighbouring pixels read far-apart points, which only channel vectors can bear.
  const bool spread =
      points <= (upstream.is_channels_last() ? 8 : 2) * gradient.batch * gradient.pixels();
  const int least = gradient.is_channels_last() ? 16 : is_point_list(sampling, upstream) ? 8 : 32;
  return large && spread && upstream.channels >= least;
}

Work plan_input_gradient(Backward& call, Launch& launch) {
  if (launch.deterministic) return plan_sorted_scatter(call, launch);
  if (Work tiles = plan_inverse_tiles(call, launch)) return tiles;
  if (Work walk = plan_inverse_walk(call, launch)) return walk;
  const bool sorts = sorting_pays(call.sampling, call.upstream, call.grad_input);
  return (sorts ? plan_sorted_scatter : plan_atomic_scatter)(call, launch);
}

Work plan_zeros(const Backward& call, Launch& launch) {
  const auto& [grid, theta] = call.grad_coordinates;
  const int64_t entries = (call.sampling.rank + theta.projective) * (call.sampling.rank + 1);
  const Bytes bytes = grid.data
                          ? Bytes::of(grid)
                          : Bytes{theta.data, call.upstream.batch * entries * size_of(theta.dtype)};
  return [=, &launch] { clear(bytes, launch); };
}

Work plan_coordinate_gradient(Backward call, Launch& launch) {
  if (call.sampling.options.filter == Filter::nearest) return plan_zeros(call, launch);
  const Image input = call.input;
  call.input = plan_scattered_reads(call.sampling, input, call.upstream, launch.scratch);
  Work work = plan_cubic_gradient(call, launch);
  if (!work) work = plan_plain_gradient(call, launch);
  if (!work) work = plan_vector_gradient(call, launch);
  if (!work) work = plan_flat_backward(call, {}, launch);
  if (!work) work = plan_general_backward(call, {}, AtTaps::add, launch);
  return [=, &launch] {
    copy_image(input, call.input, launch);
    work();
  };
}

}  // namespace

void sample_backward(const Sampling& sampling, const Image& input, const Image& upstream,
                     const Image& grad_input, const Coordinates& grad_coordinates, Launch& launch) {
  Backward call{sampling, input, upstream, grad_input, grad_coordinates};
  Work of_input, of_coordinates;
  if (!launch.deterministic) of_input = plan_resident_backward(call, launch);
  if (grad_input.data && !of_input) {
    // Cubic tiles make theta's gradient faster than any kernel would on the way.
    const bool is_apart =
        grad_coordinates.present() && suits_cubic_tiles(sampling, input, upstream);
    Backward alone{sampling, input, upstream, grad_input};
    of_input = plan_input_gradient(is_apart ? alone : call, launch);
  }
  if (call.grad_coordinates.present()) of_coordinates = plan_coordinate_gradient(call, launch);
  if (!launch.scratch.enough()) return;
  if (of_coordinates) of_coordinates();
  if (of_input) of_input();
}

}  // namespace stnkit

// Chooses how each gradient of grid_sample and warp is computed.
#include "backend.h"
#include "cuda/backward.cuh"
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
  const bool pools_badly = gradient.is_channels_last() || is_point_list(sampling, upstream);
  return large && spread && upstream.channels >= (pools_badly ? 8 : 32);
}

Work plan_input_gradient(Backward& call, Launch& launch) {
  if (launch.deterministic) return plan_sorted_scatter(call, launch);
  if (Work walk = plan_inverse_walk(call, launch)) return walk;
  const bool sorts = sorting_pays(call.sampling, call.upstream, call.grad_input);
  return (sorts ? plan_sorted_scatter : plan_atomic_scatter)(call, launch);
}

}  // namespace

void sample_backward(const Sampling& sampling, const Image& input, const Image& upstream,
                     const Image& grad_input, const Coordinates& grad_coordinates, Launch& launch) {
  Backward call{sampling, input, upstream, grad_input, grad_coordinates};
  Work of_input, of_coordinates;
  if (grad_input.data) of_input = plan_input_gradient(call, launch);
  if (call.grad_coordinates.present()) of_coordinates = plan_coordinate_gradient(call, launch);
  if (!launch.scratch.enough()) return;
  if (of_coordinates) of_coordinates();
  if (of_input) of_input();
}

}  // namespace stnkit

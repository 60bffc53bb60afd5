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

}  // namespace

void sample_backward(const Sampling& sampling, const Image& input, const Image& upstream,
                     const Image& grad_input, const Coordinates& grad_coordinates, Launch& launch) {
  Work of_coordinates, of_input;
  if (grad_coordinates.present()) {
    of_coordinates = plan_coordinate_gradient(sampling, input, upstream, grad_coordinates, launch);
  }
  if (grad_input.data) {
    const bool sort = launch.deterministic || sorting_pays(sampling, upstream, grad_input);
    of_input =
        (sort ? plan_sorted_scatter : plan_atomic_scatter)(sampling, upstream, grad_input, launch);
  }
  if (!launch.scratch.enough()) return;
  if (of_coordinates) of_coordinates();
  if (of_input) of_input();
}

}  // namespace stnkit

// The parts of sample_backward. Each takes its scratch at once and returns the work to enqueue,
// so that nothing runs until all of them have what they need.
#pragma once

#include <functional>

#include "cuda/runtime.cuh"

namespace stnkit {

using Work = std::function<void()>;

struct Backward {
  Sampling sampling;
  Image input, upstream, grad_input;
  // A part that makes the input's gradient may make this one on the way. It then clears the field.
  Coordinates grad_coordinates;
};

Work plan_coordinate_gradient(const Backward& call, Launch& launch);

// The same, or no work if the plain kernels cannot do this call.
Work plan_plain_gradient(const Backward& call, Launch& launch);

// The input's gradient by atomic additions. Not repeatable.
Work plan_atomic_scatter(Backward& call, Launch& launch);

// The input's gradient by sorting the points into cells and gathering. Repeatable on request.
Work plan_sorted_scatter(Backward& call, Launch& launch);

// The input's gradient through the inverse of an affine map, or no work where that does not pay.
// Not repeatable.
Work plan_inverse_walk(Backward& call, Launch& launch);

}  // namespace stnkit

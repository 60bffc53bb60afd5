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

// What a pass of the general kernel does at each tap. Where the points are sparse, float sums are
// kept only at their taps: one pass clears those beforehand, and another rounds them afterwards.
enum class AtTaps { clear, add, round };

constexpr bool can_tend_taps(bool wide, int taps) { return !wide && taps <= 16; }

// The coordinates' gradient if the call has one, and a pass over `sums` unless that is empty.
Work plan_general_backward(const Backward& call, const Image& sums, AtTaps action, Launch& launch);

// The same for plain additions, or no work if the flat kernel does not suit the call.
Work plan_flat_backward(const Backward& call, const Image& sums, Launch& launch);

// The coordinates' gradient, or no work if that kind of kernel does not suit the call.
Work plan_cubic_gradient(const Backward& call, Launch& launch);
Work plan_plain_gradient(const Backward& call, Launch& launch);
Work plan_vector_gradient(const Backward& call, Launch& launch);

// Whichever gradients the call has, or no work unless it is of scattered points in small planes.
// Not repeatable.
Work plan_resident_backward(Backward& call, Launch& launch);

// The input's gradient by atomic additions. Not repeatable.
Work plan_atomic_scatter(Backward& call, Launch& launch);

// The input's gradient by sorting the points into cells and gathering. Repeatable on request.
Work plan_sorted_scatter(Backward& call, Launch& launch);

// Both gradients through the inverse of an affine map, or no work where that does not pay. Not
// repeatable.
Work plan_inverse_tiles(Backward& call, Launch& launch);
Work plan_inverse_walk(Backward& call, Launch& launch);

}  // namespace stnkit

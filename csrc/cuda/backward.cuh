// The parts of sample_backward. Each takes its scratch at once and returns the work to enqueue,
// so that nothing runs until all of them have what they need.
#pragma once

#include <functional>

#include "cuda/runtime.cuh"

namespace stnkit {

using Work = std::function<void()>;

Work plan_coordinate_gradient(const Sampling& sampling, const Image& input, const Image& upstream,
                              const Coordinates& gradient, Launch& launch);

// The same, or no work if the plain kernels cannot do this call.
Work plan_plain_gradient(const Sampling& sampling, const Image& input, const Image& upstream,
                         const Coordinates& gradient, Launch& launch);

// The input's gradient by atomic additions. Not repeatable.
Work plan_atomic_scatter(const Sampling& sampling, const Image& upstream, const Image& gradient,
                         Launch& launch);

// The input's gradient by sorting the points into cells and gathering. Repeatable on request.
Work plan_sorted_scatter(const Sampling& sampling, const Image& upstream, const Image& gradient,
                         Launch& launch);

}  // namespace stnkit

// The pooled scatter of plain calls: alone, or for the points that an inverse map leaves over.
#pragma once

#include "cuda/backward.cuh"
#include "cuda/theta_sum.cuh"

namespace stnkit {

// Whether a kernel for the input's gradient can also read the input, for the coordinates'.
bool can_make_both(const Backward& call);

// Makes all of `sums`, the input's gradient in float32. No work if this is not such a call.
Work plan_plain_scatter(Backward& call, const Image& sums, Launch& launch);

// Whether the input's gradient can be found through the inverse of the call's matrices.
bool can_invert(const Backward& call);

// What a kernel has done through the inverse map.
struct Walked {
  const bool* items = nullptr;  // for each, whether it could be walked at all
  bool interior_only = false;   // it took only the points for which Stencil::is_plain holds
  int64_t blocks = 0;           // its blocks to an item, which come first in the theta sum
};

// Adds the rest to the gradients, and finishes `theta_sum`, which this lays out for both kernels.
Work plan_leftovers(const Backward& call, const Walked& walked, ThetaSum<float, 2>& theta_sum,
                    Launch& launch);

}  // namespace stnkit

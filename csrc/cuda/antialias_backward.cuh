// What passes between the two halves of antialias_backward.
#pragma once

#include "cuda/antialias.cuh"
#include "cuda/backward.cuh"

namespace stnkit {

// Each point's upstream gradient over the weight of its taps, and zero if it has none. The layout
// is (items, groups of channels, points).
template <class Real>
struct Amounts {
  using Group = Pack<Real, kGroup>;

  Group* data;
  int64_t groups, points;

  STN_DEVICE Group* of(int64_t item, int64_t group) const {
    return data + (item * groups + group) * points;
  }
};

// Spreads the Amounts at `amounts` over the input's gradient.
Work plan_antialias_spread(const Sampling& sampling, const Image& upstream, void* amounts,
                           const Image& gradient, Launch& launch);

}  // namespace stnkit

// The special kernels of the forward pass. Each returns false, with nothing done, if it cannot do
// the call or would not pay.
#pragma once

#include "cuda/runtime.cuh"

namespace stnkit {

bool try_plain_gather(const Sampling& sampling, const Image& input, const Image& output,
                      const Launch& launch);

bool try_resident_gather(const Sampling& sampling, const Image& input, const Image& output,
                         const Launch& launch);

}  // namespace stnkit

// The kernels of the forward pass. A special one returns false, with nothing done, if it cannot do
// the call or would not pay.
#pragma once

#include "cuda/runtime.cuh"

namespace stnkit {

void general_gather(const Sampling& sampling, const Image& input, const Image& output,
                    const Launch& launch);

bool suits_cubic_tiles(const Sampling& sampling, const Image& input, const Image& output);

bool try_cubic_tiles(const Sampling& sampling, const Image& input, const Image& output,
                     const Launch& launch);

bool try_plain_gather(const Sampling& sampling, const Image& input, const Image& output,
                      const Launch& launch);

bool try_vector_gather(const Sampling& sampling, const Image& input, const Image& output,
                       const Launch& launch);

bool try_flat_gather(const Sampling& sampling, const Image& input, const Image& output,
                     const Launch& launch);

bool try_resident_gather(const Sampling& sampling, const Image& input, const Image& output,
                         const Launch& launch);

}  // namespace stnkit

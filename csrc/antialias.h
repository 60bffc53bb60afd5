// What a back end provides for antialiased sampling, under the rules of backend.h.
#pragma once

#include "arguments.h"

namespace stnkit {

// As sample and sample_backward, with each point filtered over its footprint. The filter is
// bilinear or bicubic, no derivative order is set, and a call of rank 1 is wide.
void antialias(const Sampling& sampling, const Image& input, const Image& output, Launch& launch);

void antialias_backward(const Sampling& sampling, const Image& input, const Image& upstream,
                        const Image& grad_input, const Coordinates& grad_coordinates,
                        Launch& launch);

}  // namespace stnkit

// What a back end provides. cpu/ and cuda/ each define these functions, and binding/ calls them
// with arguments that it has checked.
#pragma once

#include "arguments.h"

namespace stnkit {

// Each function writes every element of its results, and is not called when they are all empty.
// One that needs scratch takes it all first, and returns with nothing done if it is not enough.

// `output` is not empty.
void sample(const Sampling& sampling, const Image& input, const Image& output, Launch& launch);

// `upstream` is not empty. Either gradient may be absent, and `input` is absent when the
// coordinates' gradient is. `grad_input` is dense, and either planar or channels-last.
void sample_backward(const Sampling& sampling, const Image& input, const Image& upstream,
                     const Image& grad_input, const Coordinates& grad_coordinates, Launch& launch);

// `grid` is contiguous, in theta's dtype, which is float32 or float64.
void affine_grid(int rank, bool align_corners, const Theta& theta, const Image& grid,
                 Launch& launch);

void affine_grid_backward(int rank, bool align_corners, const Theta& theta, const Image& upstream,
                          const Theta& grad_theta, Launch& launch);

// Fills the tables, with weights in double if `precise` and in float otherwise.
void build_bands(const Bands (&bands)[kMaxRank], int rank, bool precise, Launch& launch);

// target = source times each axis's bands. Axes from `rank` on have size 1 and no table.
// `target` is dense, and either planar or channels-last. Labels come only with bands that copy.
void resize(const Bands (&bands)[kMaxRank], int rank, const Image& source, const Image& target,
            Launch& launch);

}  // namespace stnkit

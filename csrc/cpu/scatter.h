// The gradient of the sampled image.
#pragma once

#include "cpu/memory.h"

namespace stnkit {

// Does nothing if `temporaries` is short, on entry or once this has taken its own. Returns whether
// it also makes `grad_grid`, which it does if that is wanted and can share the placing of the
// points.
template <class Real>
bool scatter(const Sampling& sampling, const Image& input, const Image& upstream,
             const Image& grad_input, const Image& grad_grid, Temporaries& temporaries);

}  // namespace stnkit

// The gradient of the sampled image.
#pragma once

#include "cpu/memory.h"

namespace stnkit {

// Does nothing if `temporaries` is short, on entry or once this has taken its own.
template <class Real>
void scatter(const Sampling& sampling, const Image& upstream, const Image& grad_input,
             Temporaries& temporaries);

}  // namespace stnkit

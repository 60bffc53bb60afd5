// Resize by bands that leave out most of the source or, transposed, of the target.
#pragma once

#include "arguments.h"

namespace stnkit {

// A rough count, in the units of `ResizePlan::cycles`. Infinite if the bands are too wide.
double sparse_resize_cycles(const Bands (&bands)[kMaxRank], const Image& source,
                            const Image& target, int lanes);

template <class Real>
void resize_sparse(const Bands (&bands)[kMaxRank], const Image& source, const Image& target,
                   Launch& launch);

}  // namespace stnkit

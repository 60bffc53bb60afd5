// Resize where every output is a copy of one input.
#pragma once

#include "arguments.h"

namespace stnkit {

void resize_nearest(const Bands (&bands)[kMaxRank], const Image& source, const Image& target,
                    Launch& launch);

}  // namespace stnkit

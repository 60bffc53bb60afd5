// Chooses how the forward pass of grid_sample and warp is computed.
#include "backend.h"
#include "cuda/forward.cuh"
#include "cuda/reading.cuh"

namespace stnkit {

void sample(const Sampling& sampling, const Image& input, const Image& output, Launch& launch) {
  if (is_label(input.dtype)) return general_gather(sampling, input, output, launch);
  if (try_resident_gather(sampling, input, output, launch)) return;
  const Image read = plan_scattered_reads(sampling, input, output, launch.scratch);
  if (!launch.scratch.enough()) return;
  copy_image(input, read, launch);
  if (try_cubic_tiles(sampling, read, output, launch)) return;
  if (try_plain_gather(sampling, read, output, launch)) return;
  if (try_vector_gather(sampling, read, output, launch)) return;
  if (try_flat_gather(sampling, read, output, launch)) return;
  general_gather(sampling, read, output, launch);
}

}  // namespace stnkit

// Runs a kernel on the tensors' device and, for CUDA, on torch's current stream.
#pragma once

#include <torch/csrc/stable/library.h>

#include "binding/views.h"

#ifdef STNKIT_CUDA
#include <torch/csrc/stable/accelerator.h>
#define STNKIT_IMPLEMENT(m) STABLE_TORCH_LIBRARY_IMPL(stnkit, CUDA, m)
#else
#define STNKIT_IMPLEMENT(m) STABLE_TORCH_LIBRARY_IMPL(stnkit, CPU, m)
#endif

namespace stnkit {

// Returns 0 if the kernel ran, or else the bytes of scratch to call it again with.
template <class Kernel>
int64_t run(const Viewer& view, const OptionalTensor& scratch, bool deterministic, Kernel kernel) {
  Launch launch{view.bytes(scratch, "scratch"), deterministic};
#ifdef STNKIT_CUDA
  const torch::stable::accelerator::DeviceGuard guard(view.device());
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(view.device(), &launch.stream));
#endif
  kernel(launch);
  return launch.scratch.enough() ? 0 : launch.scratch.taken();
}

}  // namespace stnkit

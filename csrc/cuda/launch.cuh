// Launching kernels, and asking about the GPU.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "dispatch.h"

namespace stnkit {

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  std::string message = std::string("CUDA error in stnkit: ") + cudaGetErrorString(status);
  if (status == cudaErrorNoKernelImageForDevice) {
    message += ". Rebuild stnkit with this GPU visible, or name it in TORCH_CUDA_ARCH_LIST";
  } else if (status == cudaErrorInsufficientDriver || status == cudaErrorUnsupportedPtxVersion) {
    message += ". stnkit was built with a CUDA toolkit newer than the driver supports";
  }
  throw std::runtime_error(message);
}

inline cudaStream_t stream_of(const Launch& launch) {
  return static_cast<cudaStream_t>(launch.stream);
}

template <class Arguments>
void enqueue(void (*kernel)(Arguments), dim3 blocks, int threads, const Launch& launch,
             const Arguments& arguments, size_t shared_bytes = 0) {
  void* pointers[] = {const_cast<Arguments*>(&arguments)};
  check(cudaLaunchKernel(reinterpret_cast<const void*>(kernel), blocks, threads, pointers,
                         shared_bytes, stream_of(launch)));
}

// Of the current GPU.
inline int attribute(cudaDeviceAttr which) {
  int device, value;
  check(cudaGetDevice(&device));
  check(cudaDeviceGetAttribute(&value, which, device));
  return value;
}

}  // namespace stnkit

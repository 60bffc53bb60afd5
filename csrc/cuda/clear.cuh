// Zeroing memory.
#pragma once

#include "cuda/runtime.cuh"

namespace stnkit {

struct Bytes {
  void* data;
  int64_t count;

  // Of a dense image.
  static Bytes of(const Image& image) {
    return {image.data, image.elements() * size_of(image.dtype)};
  }
};

inline void clear(const Bytes& bytes, const Launch& launch) {
  if (bytes.count > 0) check(cudaMemsetAsync(bytes.data, 0, bytes.count, stream_of(launch)));
}

}  // namespace stnkit

// The one routine that moves values between tensors and buffers, whatever the dtype and strides.
#pragma once

#include "cpu/elements.h"

namespace stnkit {

// A matrix in memory. Strides count elements.
struct Sheet {
  void* data;
  Dtype dtype;
  int64_t row_stride, column_stride;
  // The gap after a short line is ours, up to 4 elements from its start, and may hold anything.
  bool padded = false;

  Sheet at(int64_t row, int64_t column) const {
    return {advanced(data, dtype, row * row_stride + column * column_stride), dtype, row_stride,
            column_stride, padded};
  }
  Sheet transposed() const { return {data, dtype, column_stride, row_stride, padded}; }
};

// At least one of the two sheets holds the scalars of Real.
template <class Real>
void copy(const Sheet& from, const Sheet& to, int64_t rows, int64_t columns);

}  // namespace stnkit

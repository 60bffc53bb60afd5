// The arguments of a plain kernel that makes the coordinates' gradient.
#pragma once

#include "cuda/plain.cuh"
#include "cuda/theta_sum.cuh"

namespace stnkit {

// Whether a grid's gradient, if there is one, can be stored two numbers at a time.
inline bool takes_pairs(const Image& grid) {
  return reinterpret_cast<uintptr_t>(grid.data) % sizeof(float2) == 0;
}

// `output` stands for the upstream gradient here.
template <int D>
struct PlainGradient : PlainCall<D> {
  float* grad_grid;
  int64_t grad_grid_stride;  // per item
  ThetaSum<float, D> theta_sum;

  template <bool kMatrix, class Thread>
  STN_DEVICE void take(const Thread& thread, const typename Thread::Point& point,
                       const PerAxis<float, D>& by_position,
                       MatrixGradient<float, D>& of_matrix) const {
    if constexpr (kMatrix) {
      thread.matrix.pull_back(thread.geometry, as_position<float>(point.pixel), by_position,
                              of_matrix);
    } else {
      const auto gradient = grid_gradient(thread.geometry, by_position);
      float* to = displaced(grad_grid + thread.item * grad_grid_stride, point.number * D);
      if constexpr (D == 2) {
        *reinterpret_cast<float2*>(to) = {gradient[0], gradient[1]};
      } else {
        STN_UNROLL
        for (int a = 0; a < D; ++a) to[a] = gradient[a];
      }
    }
  }
};

}  // namespace stnkit

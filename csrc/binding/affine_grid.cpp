// Checks and dispatch for affine_grid.
#include "backend.h"
#include "binding/launch.h"

namespace stnkit {
namespace {

Theta read_theta(const Viewer& view, const Tensor& tensor, const char* name, int rank,
                 const Image& grid, bool result = false) {
  const Theta theta = view.theta(tensor, name, rank, grid.batch, result);
  require(theta.dtype == grid.dtype && size_of(theta.dtype) >= 4, name,
          " and the grid must both be float32 or both be float64");
  return theta;
}

int64_t affine_grid_into(Tensor grid_tensor, Tensor theta_tensor, bool align_corners,
                         OptionalTensor scratch) {
  const Viewer view(theta_tensor);
  const int rank = checked_rank(grid_tensor.dim() - 2);
  const Image grid = view.grid(grid_tensor, "grid", rank, true);
  require_dense(grid, "grid", false);
  const Theta theta = read_theta(view, theta_tensor, "theta", rank, grid);
  if (grid.elements() == 0) return 0;
  return run(view, scratch, false,
             [&](Launch& launch) { affine_grid(rank, align_corners, theta, grid, launch); });
}

int64_t affine_grid_backward_into(Tensor grad_theta_tensor, Tensor upstream_tensor,
                                  Tensor theta_tensor, bool align_corners, OptionalTensor scratch) {
  const Viewer view(theta_tensor);
  const int rank = checked_rank(upstream_tensor.dim() - 2);
  const Image upstream = view.grid(upstream_tensor, "upstream", rank);
  require(upstream.elements() > 0, "upstream must not be empty");
  const Theta theta = read_theta(view, theta_tensor, "theta", rank, upstream);
  const Theta grad_theta = read_theta(view, grad_theta_tensor, "grad_theta", rank, upstream, true);
  require(grad_theta_tensor.is_contiguous() && grad_theta.projective == theta.projective,
          "grad_theta must be contiguous, with theta's shape");
  return run(view, scratch, true, [&](Launch& launch) {
    affine_grid_backward(rank, align_corners, theta, upstream, grad_theta, launch);
  });
}

}  // namespace

STNKIT_IMPLEMENT(m) {
  m.impl("affine_grid_into", TORCH_BOX(&affine_grid_into));
  m.impl("affine_grid_backward_into", TORCH_BOX(&affine_grid_backward_into));
}

}  // namespace stnkit

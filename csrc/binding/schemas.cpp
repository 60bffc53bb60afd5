// The schemas of the kernels. They are defined by the CPU library, which is always loaded.
//
// Kernels write into tensors that Python allocated. Those that return an integer return 0 when
// done, or the bytes of scratch that they must be called again with.
#include <torch/csrc/stable/library.h>

#include <string>

#include "math/options.h"

namespace stnkit {
namespace {

std::string option_names() {
  return std::string(kFilterNames) + ";" + kPaddingNames + ";" + kSourceNames;
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(stnkit, m) {
  m.def("option_names() -> str");
  for (const std::string sampler : {"sample", "antialias"}) {
    m.def((sampler + "_into(Tensor(a!) output, Tensor input, Tensor coordinates, Tensor? index, "
                     "Tensor? fill, int[] options, Tensor(b!)? scratch) -> int")
              .c_str());
    m.def((sampler +
           "_backward_into(Tensor(a!)? grad_input, Tensor(b!)? grad_coordinates, "
           "Tensor upstream, Tensor? input, Tensor coordinates, Tensor? index, Tensor? fill, "
           "int[] options, bool deterministic, Tensor(c!)? scratch) -> int")
              .c_str());
  }
  m.def(
      "sample_plan_into(Tensor points, Tensor input, Tensor coordinates, Tensor? grad_input, "
      "Tensor? grad_coordinates, int[] options, Tensor(a!)? plan) -> int");
  m.def(
      "affine_grid_into(Tensor(a!) grid, Tensor theta, bool align_corners, Tensor(b!)? scratch) "
      "-> int");
  m.def(
      "affine_grid_backward_into(Tensor(a!) grad_theta, Tensor upstream, Tensor theta, "
      "bool align_corners, Tensor(b!)? scratch) -> int");
  m.def(
      "resize_bands_into(Tensor target, Tensor source, float[] steps, int[] options, "
      "Tensor(a!)? bands) -> int");
  m.def(
      "resize_into(Tensor(a!) target, Tensor source, float[] steps, int[] options, Tensor bands, "
      "Tensor(b!)? scratch) -> int");
}

STABLE_TORCH_LIBRARY_IMPL(stnkit, CompositeExplicitAutograd, m) {
  m.impl("option_names", TORCH_BOX(&option_names));
}

}  // namespace stnkit

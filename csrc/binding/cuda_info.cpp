// What the CUDA library was built for.
#include <torch/csrc/stable/library.h>

#include <string>

namespace stnkit {
namespace {

std::string cuda_architectures() { return STNKIT_ARCHITECTURES; }

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(stnkit, m) { m.def("cuda_architectures() -> str"); }

STABLE_TORCH_LIBRARY_IMPL(stnkit, CompositeExplicitAutograd, m) {
  m.impl("cuda_architectures", TORCH_BOX(&cuda_architectures));
}

}  // namespace stnkit

// Sampling on the CPU with the checks made once, for any number of calls on tensors of one form.
// The dispatcher takes several times as long as a tiny kernel. See stnkit/_ops/plans.py.
#include <cstring>

#include "backend.h"
#include "binding/launch.h"
#include "binding/sample.h"

namespace stnkit {
namespace {

int64_t sample_plan_into(Tensor points, Tensor input, Tensor coordinates, OptionalTensor grad_input,
                         OptionalTensor grad_coordinates, Integers options, OptionalTensor plan) {
  const Viewer view(input);
  Scratch room = view.bytes(plan, "plan");
  SampleCall* call = room.take<SampleCall>(1);
  if (!call) return room.taken();
  *call = grad_input || grad_coordinates
              ? read_sample_backward(view, grad_input, grad_coordinates, points, input, coordinates,
                                     {}, {}, options)
              : read_sample(view, points, input, coordinates, {}, {}, options);
  require(call->points.elements() > 0, "points must not be empty");
  return 0;
}

// Points a view at other memory, unless it is absent. False if that memory would not do.
template <class View>
bool move_to(void* data, View& view) {
  if (!view.data) return true;
  view.data = data;
  return is_aligned(data, size_of(view.dtype));
}

bool move_to(void* data, Coordinates& view) {
  return move_to(data, view.grid) && move_to(data, view.theta);
}

// The tensors here must have the planned shapes, strides and dtypes.
struct Addresses {
  const SampleCall* plan;
  void *points, *input, *coordinates, *grad_input, *grad_coordinates;
};

}  // namespace

// False means that the call must go to the operator, which can ask for scratch and report an error.
extern "C" __attribute__((visibility("default"))) bool stnkit_run_plan(const char* packed) try {
  Addresses at;
  std::memcpy(&at, packed, sizeof(at));
  SampleCall call = *at.plan;
  if (!move_to(at.points, call.points) || !move_to(at.input, call.input) ||
      !move_to(at.coordinates, call.sampling.coordinates) ||
      !move_to(at.grad_input, call.grad_input) ||
      !move_to(at.grad_coordinates, call.grad_coordinates)) {
    return false;
  }
  Launch launch{{nullptr, 0}};
  if (call.grad_input.data || call.grad_coordinates.present()) {
    sample_backward(call.sampling, call.input, call.points, call.grad_input, call.grad_coordinates,
                    launch);
  } else {
    sample(call.sampling, call.input, call.points, launch);
  }
  return launch.scratch.enough();
} catch (const std::exception&) {
  return false;
}

STNKIT_IMPLEMENT(m) { m.impl("sample_plan_into", TORCH_BOX(&sample_plan_into)); }

}  // namespace stnkit

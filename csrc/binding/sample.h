// The checked arguments of a call to a sampler.
#pragma once

#include "binding/views.h"

namespace stnkit {

// `points` is the output or, with either gradient, the output's own gradient.
struct SampleCall {
  Sampling sampling;
  Image input, points, grad_input;
  Coordinates grad_coordinates;
};

SampleCall read_sample(const Viewer& view, const Tensor& output, const Tensor& input,
                       const Tensor& coordinates, const OptionalTensor& index,
                       const OptionalTensor& fill, const Integers& options);

SampleCall read_sample_backward(const Viewer& view, const OptionalTensor& grad_input,
                                const OptionalTensor& grad_coordinates, const Tensor& upstream,
                                const OptionalTensor& input, const Tensor& coordinates,
                                const OptionalTensor& index, const OptionalTensor& fill,
                                const Integers& options);

}  // namespace stnkit

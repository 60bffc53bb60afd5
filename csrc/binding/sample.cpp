// Checks and dispatch for the samplers.
#include "binding/sample.h"

#include "antialias.h"
#include "backend.h"
#include "binding/launch.h"

namespace stnkit {
namespace {

constexpr int kMaxOrder = 64;

// (filter, source, align_corners, is_gradient, then per axis from x on: the paddings, and the
// derivative orders).
SamplingOptions read_options(const Integers& numbers, int rank) {
  require(int(numbers.size()) == 4 + 2 * rank, "options must hold ", 4 + 2 * rank, " numbers, got ",
          numbers.size());
  SamplingOptions options{option_from(numbers[0], "filter", Filter::nearest_exact),
                          option_from<Source>(numbers[1], "source"), numbers[2] != 0,
                          numbers[3] != 0};
  for (int a = 0; a < rank; ++a) {
    options.padding[a] = option_from<Padding>(numbers[4 + a], "padding");
    options.order[a] = option_from(numbers[4 + rank + a], "derivative order", kMaxOrder);
  }
  return options;
}

Coordinates read_coordinates(const Viewer& view, const Tensor& tensor, const char* name,
                             const Sampling& sampling, const Image& output, bool result = false) {
  Coordinates coordinates;
  if (sampling.options.source == Source::matrix) {
    coordinates.theta = view.theta(tensor, name, sampling.rank, output.batch, result);
  } else {
    coordinates.grid = view.grid(tensor, name, sampling.rank, result);
    require(coordinates.grid.batch == output.batch && same_size(coordinates.grid, output), name,
            " must have the output's batch and spatial size");
  }
  return coordinates;
}

ImageIndex read_index(const Viewer& view, const OptionalTensor& tensor, int64_t images,
                      int64_t items) {
  if (!tensor) {
    require(images == items || images == 1, "input must have a batch of 1 or ", items, ", got ",
            images);
    return {nullptr, false, 0, images};
  }
  const ScalarType type = tensor->scalar_type();
  require(type == ScalarType::Int || type == ScalarType::Long, "index must be int32 or int64");
  require(tensor->dim() == 1 && tensor->size(0) == items, "index must have shape (", items, ",)");
  require<std::out_of_range>(images > 0 || items == 0, "index names an image of an empty batch");
  const bool is_64_bit = type == ScalarType::Long;
  const ImageIndex index{view.data(*tensor, "index", is_64_bit ? 8 : 4), is_64_bit,
                         tensor->stride(0), images};
#ifndef STNKIT_CUDA
  for (int64_t item = 0; item < items; ++item) {
    require<std::out_of_range>(index[item] >= 0 && index[item] < images, "index must be in [0, ",
                               images, "), got ", index[item], " at position ", item);
  }
#endif
  return index;
}

Fill read_fill(const Viewer& view, const OptionalTensor& tensor, const Image& image) {
  if (!tensor) return {};
  const bool as_image = is_label(image.dtype) || image.dtype == Dtype::float64;
  const Dtype dtype = as_image ? image.dtype : Dtype::float32;
  require(dtype_of(*tensor, "fill") == dtype, "fill must be ",
          as_image ? "in the image's dtype" : "float32");
  require(tensor->dim() == 1 && tensor->size(0) == image.channels, "fill must have shape (",
          image.channels, ",)");
  return {view.data(*tensor, "fill", size_of(dtype)), tensor->stride(0)};
}

bool fits_narrow_types(const Image& image) {
  // Past 2^22 pixels, float32 cannot tell a pixel's centre from its edge over a reflected period.
  const int64_t longest = larger(image.size[0], larger(image.size[1], image.size[2]));
  return image.dtype != Dtype::float64 && longest <= (1 << 22) &&
         larger(image.plane_extent(), image.pixels()) < kOffsetLimit<int32_t>;
}

// `image` is the input or its gradient, and `points` the output or its gradient.
Sampling read_sampling(const Viewer& view, int rank, const Image& image, const Image& points,
                       const Tensor& coordinates, const OptionalTensor& index,
                       const OptionalTensor& fill, const Integers& options) {
  require(image.dtype == points.dtype && image.channels == points.channels,
          "input and output must have the same dtype and channels");
  require(image.pixels() > 0, "input must have no empty spatial axis");
  Sampling sampling{rank, read_options(options, rank)};
  sampling.coordinates = read_coordinates(view, coordinates, "coordinates", sampling, points);
  sampling.index = read_index(view, index, image.batch, points.batch);
  sampling.fill = read_fill(view, fill, image);
  sampling.wide = !fits_narrow_types(image) || !fits_narrow_types(points) ||
                  !fits_narrow_types(sampling.coordinates.grid) ||
                  sampling.coordinates.theta.dtype == Dtype::float64;
  return sampling;
}

void prepare_to_antialias(Sampling& sampling) {
  require(sampling.options.filter != Filter::nearest, "antialiasing needs an interpolating filter");
  for (const int order : sampling.options.order) {
    require(order == 0, "antialiasing takes no derivative order, got ", order);
  }
  // Lines are too cheap to deserve kernels of their own in float.
  sampling.wide |= sampling.rank == 1;
}

template <bool kAntialias>
int64_t sample_into(Tensor output, Tensor input, Tensor coordinates, OptionalTensor index,
                    OptionalTensor fill, Integers options, OptionalTensor scratch) {
  const Viewer view(input);
  SampleCall call = read_sample(view, output, input, coordinates, index, fill, options);
  if (kAntialias) prepare_to_antialias(call.sampling);
  if (call.points.elements() == 0) return 0;
  return run(view, scratch, false, [&](Launch& launch) {
    (kAntialias ? antialias : sample)(call.sampling, call.input, call.points, launch);
  });
}

template <bool kAntialias>
int64_t sample_backward_into(OptionalTensor grad_input, OptionalTensor grad_coordinates,
                             Tensor upstream, OptionalTensor input, Tensor coordinates,
                             OptionalTensor index, OptionalTensor fill, Integers options,
                             bool deterministic, OptionalTensor scratch) {
  const Viewer view(upstream);
  SampleCall call = read_sample_backward(view, grad_input, grad_coordinates, upstream, input,
                                         coordinates, index, fill, options);
  if (kAntialias) prepare_to_antialias(call.sampling);
  return run(view, scratch, deterministic, [&](Launch& launch) {
    (kAntialias ? antialias_backward : sample_backward)(
        call.sampling, call.input, call.points, call.grad_input, call.grad_coordinates, launch);
  });
}

}  // namespace

SampleCall read_sample(const Viewer& view, const Tensor& output_tensor, const Tensor& input_tensor,
                       const Tensor& coordinates, const OptionalTensor& index,
                       const OptionalTensor& fill, const Integers& options) {
  const int rank = checked_rank(input_tensor.dim() - 2);
  const Image input = view.image(input_tensor, "input", rank);
  const Image output = view.image(output_tensor, "output", rank, true);
  require_dense(output, "output");
  const Sampling sampling =
      read_sampling(view, rank, input, output, coordinates, index, fill, options);
  require(!is_label(input.dtype) || sampling.options.filter == Filter::nearest,
          "integer images other than uint8 need the nearest filter");
  return {sampling, input, output};
}

SampleCall read_sample_backward(const Viewer& view, const OptionalTensor& grad_input_tensor,
                                const OptionalTensor& grad_coordinates_tensor,
                                const Tensor& upstream_tensor, const OptionalTensor& input_tensor,
                                const Tensor& coordinates, const OptionalTensor& index,
                                const OptionalTensor& fill, const Integers& options) {
  const int rank = checked_rank(upstream_tensor.dim() - 2);
  const Image upstream = view.image(upstream_tensor, "upstream", rank);
  require(is_floating(upstream.dtype), "upstream must be floating point");
  require(upstream.elements() > 0, "upstream must not be empty");
  require(grad_input_tensor || grad_coordinates_tensor, "at least one gradient must be asked for");

  Image input, grad_input;
  if (grad_input_tensor) {
    grad_input = view.image(*grad_input_tensor, "grad_input", rank, true);
    require_dense(grad_input, "grad_input");
  }
  if (grad_coordinates_tensor) {
    require(input_tensor.has_value(), "the coordinates' gradient needs the input");
    input = view.image(*input_tensor, "input", rank);
    require(!grad_input_tensor ||
                (same_size(input, grad_input) && input.batch == grad_input.batch &&
                 input.channels == grad_input.channels && input.dtype == grad_input.dtype),
            "grad_input must have the input's shape and dtype");
  }
  Sampling sampling = read_sampling(view, rank, grad_coordinates_tensor ? input : grad_input,
                                    upstream, coordinates, index, fill, options);
  Coordinates grad_coordinates;
  if (grad_coordinates_tensor) {
    grad_coordinates = read_coordinates(view, *grad_coordinates_tensor, "grad_coordinates",
                                        sampling, upstream, true);
    require(grad_coordinates_tensor->is_contiguous() &&
                grad_coordinates_tensor->scalar_type() == coordinates.scalar_type() &&
                grad_coordinates.theta.projective == sampling.coordinates.theta.projective,
            "grad_coordinates must be contiguous, with the coordinates' shape and dtype");
  }
  sampling.wide |= !fits_narrow_types(grad_input) || !fits_narrow_types(grad_coordinates.grid);
  return {sampling, input, upstream, grad_input, grad_coordinates};
}

STNKIT_IMPLEMENT(m) {
  m.impl("sample_into", TORCH_BOX(&sample_into<false>));
  m.impl("sample_backward_into", TORCH_BOX(&sample_backward_into<false>));
  m.impl("antialias_into", TORCH_BOX(&sample_into<true>));
  m.impl("antialias_backward_into", TORCH_BOX(&sample_backward_into<true>));
}

}  // namespace stnkit

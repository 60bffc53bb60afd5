// Checks and dispatch for resize and its transpose.
#include "backend.h"
#include "binding/launch.h"

namespace stnkit {
namespace {

using Steps = std::vector<double>;

struct Resize {
  int rank;
  Image source, target;
  Bands bands[kMaxRank];
  bool precise() const { return source.dtype == Dtype::float64; }
};

// A step of 0 asks for the ratio of the sizes.
Resampling read_rule(int64_t inputs, int64_t outputs, double step, Filter filter, bool antialias,
                     bool align_corners) {
  require(step >= 0 && step * outputs <= inputs * (1 + 1e-6),
          "a step must not be negative or run past the input, got ", step);
  require(!align_corners || filter == Filter::bilinear || filter == Filter::bicubic ||
              filter == Filter::lanczos,
          "align_corners needs an interpolating filter");
  if (align_corners) {
    step = outputs > 1 ? double(inputs - 1) / double(outputs - 1) : 0;
  } else if (step == 0 || filter == Filter::area) {
    step = double(inputs) / double(outputs);
  }
  return Resampling::of(inputs, outputs, step, filter, antialias, align_corners);
}

// `options` is (filter, antialias, align_corners, transposed), and `steps` has x first.
// The tables are laid out in `tables`, which is left short if they do not fit.
Resize read_resize(const Viewer& view, const Tensor& target, const Tensor& source,
                   const Steps& steps, const Integers& options, Scratch& tables) {
  const int rank = checked_rank(source.dim() - 2);
  Resize resize{rank, view.image(source, "source", rank), view.image(target, "target", rank, true)};
  require(int(steps.size()) == rank, "steps must hold ", rank, " numbers, got ", steps.size());
  require(options.size() == 4, "options must hold 4 numbers, got ", options.size());
  require(source.scalar_type() == target.scalar_type() &&
              resize.source.batch == resize.target.batch &&
              resize.source.channels == resize.target.channels,
          "source and target must have the same dtype, batch and channels");
  require(resize.source.elements() > 0 && resize.target.elements() > 0,
          "source and target must not be empty");
  require_dense(resize.target, "target");
  const Filter filter = option_from<Filter>(options[0], "filter");
  const bool transposed = options[3] != 0;
  require(is_floating(resize.source.dtype) || !transposed, "a gradient must be floating point");
  require(!is_label(resize.source.dtype) || filter == Filter::nearest ||
              filter == Filter::nearest_exact,
          "integer images other than uint8 need a nearest filter");

  const Image& input = transposed ? resize.target : resize.source;
  const Image& output = transposed ? resize.source : resize.target;
  for (int a = 0; a < kMaxRank; ++a) {
    Bands& bands = resize.bands[a];
    bands = Bands::of(read_rule(input.size[a], output.size[a], a < rank ? steps[a] : 0, filter,
                                options[1] != 0, options[2] != 0),
                      transposed);
    if (a >= rank) continue;
    bands.spans = tables.take<Span>(bands.rows);
    bands.sums = tables.take<double>(bands.rule.outputs);
    bands.weights = tables.take<std::byte>(bands.rows * bands.width * (resize.precise() ? 8 : 4));
  }
  return resize;
}

int64_t resize_bands_into(Tensor target, Tensor source, Steps steps, Integers options,
                          OptionalTensor bands) {
  const Viewer view(source);
  Scratch tables = view.bytes(bands, "bands");
  const Resize resize = read_resize(view, target, source, steps, options, tables);
  if (!tables.enough()) return tables.taken();
  return run(view, std::nullopt, true, [&](Launch& launch) {
    build_bands(resize.bands, resize.rank, resize.precise(), launch);
  });
}

int64_t resize_into(Tensor target, Tensor source, Steps steps, Integers options, Tensor bands,
                    OptionalTensor scratch) {
  const Viewer view(source);
  Scratch tables = view.bytes(bands, "bands", false);
  const Resize call = read_resize(view, target, source, steps, options, tables);
  require(tables.enough(), "bands must hold ", tables.taken(), " bytes, got ", bands.numel());
  return run(view, scratch, true, [&](Launch& launch) {
    resize(call.bands, call.rank, call.source, call.target, launch);
  });
}

}  // namespace

STNKIT_IMPLEMENT(m) {
  m.impl("resize_bands_into", TORCH_BOX(&resize_bands_into));
  m.impl("resize_into", TORCH_BOX(&resize_into));
}

}  // namespace stnkit

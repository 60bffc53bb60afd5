// The conventions of one sampling call, settled on the host before the launch.
#pragma once

#include "math/frame.h"
#include "math/taps.h"

namespace stnkit {

struct SamplingOptions {
  Filter filter;
  Source source;
  bool align_corners;
  bool is_gradient;           // an undefined point gives zero, since it has no gradient
  Padding padding[kMaxRank];  // x, y, z
  int order[kMaxRank];        // of the derivative along x, y, z
};

template <class Scalar, int D>
struct Geometry {
  Source source;
  bool has_cutoff;
  bool is_derivative;
  bool is_gradient;
  Frame<Scalar> input[D], output[D];
  Boundary<Scalar> boundary[D];
  Derivative<Scalar> derivative[D];
  // theta times this, element by element, maps pixels to pixels, each measured from its image's
  // centre. Equal sizes give exactly 1, which is what makes the identity warp exact.
  Scalar theta_to_pixels[D + 1][D + 1];

  static Geometry of(const SamplingOptions& options, const int64_t* input_size,
                     const int64_t* output_size) {
    Geometry g{};
    g.source = options.source;
    g.is_gradient = options.is_gradient;
    for (int a = 0; a < D; ++a) {
      g.input[a] = Frame<Scalar>::of(input_size[a], options.source, options.align_corners);
      g.output[a] = Frame<Scalar>::of(output_size[a], Source::normalized, options.align_corners);
      g.boundary[a] =
          Boundary<Scalar>::of(input_size[a], options.padding[a], options.align_corners);
      const int order = options.order[a];
      g.derivative[a] = {order, order ? Scalar(std::pow(g.input[a].scale, order)) : Scalar(1)};
      g.has_cutoff |= options.padding[a] == Padding::cutoff;
      g.is_derivative |= order != 0;
    }
    for (int row = 0; row <= D; ++row) {
      for (int column = 0; column <= D; ++column) {
        const Scalar to = row < D ? g.input[row].scale : 1;
        const Scalar from = column < D ? g.output[column].scale : 1;
        g.theta_to_pixels[row][column] = from == 0 ? 0 : to / from;
      }
    }
    return g;
  }
};

}  // namespace stnkit

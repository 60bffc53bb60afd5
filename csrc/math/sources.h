// Coordinate sources. Each gives the input position, in pixels, of an output pixel, and takes
// back the gradient of that position. Reading and writing memory is left to the back ends.
#pragma once

#include "math/geometry.h"
#include "math/matrix.h"

namespace stnkit {

// Under `cutoff` a point outside the image is infinitely far. The test is made on the coordinate,
// since rounding can carry the position of a point on the edge to either side.
template <class Real, class Scalar, int D>
STN_INLINE void cut_off(const Geometry<Scalar, D>& geometry, const PerAxis<Real, D>& coordinate,
                        PerAxis<Real, D>& position_px) {
  STN_UNROLL
  for (int a = 0; a < D; ++a) {
    if (geometry.boundary[a].padding != Padding::cutoff) continue;
    const auto outside =
        coordinate[a] < geometry.input[a].low || coordinate[a] > geometry.input[a].high;
    position_px[a] = outside ? broadcast<Real>(Scalar(INFINITY)) : position_px[a];
  }
}

template <class Real, class Scalar, int D>
STN_INLINE PerAxis<Real, D> grid_position(const Geometry<Scalar, D>& geometry,
                                          PerAxis<Real, D> coordinate,
                                          const PerAxis<Real, D>& output_px) {
  PerAxis<Real, D> position_px;
  STN_UNROLL
  for (int a = 0; a < D; ++a) {
    if (geometry.source == Source::displacement) coordinate[a] += output_px[a];
    position_px[a] = geometry.input[a].to_pixels(coordinate[a]);
  }
  if (geometry.has_cutoff) cut_off(geometry, coordinate, position_px);
  return position_px;
}

template <class Real, class Scalar, int D>
STN_INLINE PerAxis<Real, D> grid_gradient(const Geometry<Scalar, D>& geometry,
                                          PerAxis<Real, D> by_position) {
  STN_UNROLL
  for (int a = 0; a < D; ++a) by_position[a] *= geometry.input[a].scale;
  return by_position;
}

// The point that theta acts on: theta.apply(this) is what affine_grid stores.
template <class Real, class Scalar, int D>
STN_INLINE PerAxis<Real, D> normalized_point(const Frame<Scalar> (&output)[D],
                                             PerAxis<Real, D> output_px) {
  STN_UNROLL
  for (int a = 0; a < D; ++a) output_px[a] = output[a].from_pixels(output_px[a]);
  return output_px;
}

template <class Scalar, int D>
struct MatrixSource {
  Matrix<Scalar, D> input_from_output;  // in pixels from the centres

  static STN_INLINE MatrixSource of(const Geometry<Scalar, D>& geometry,
                                    const Matrix<Scalar, D>& theta) {
    return {theta.scaled(geometry.theta_to_pixels)};
  }

  // Only `cutoff` calls load_theta(), so other paddings need not keep theta in registers.
  template <class Real, class LoadTheta>
  STN_INLINE PerAxis<Real, D> position(const Geometry<Scalar, D>& geometry,
                                       const PerAxis<Real, D>& output_px,
                                       LoadTheta load_theta) const {
    PerAxis<Real, D> position_px = input_from_output.apply(from_centre(geometry, output_px));
    STN_UNROLL
    for (int a = 0; a < D; ++a) position_px[a] += geometry.input[a].shift;
    if (geometry.has_cutoff) {
      const auto coordinate = load_theta().apply(normalized_point(geometry.output, output_px));
      cut_off(geometry, coordinate, position_px);
    }
    return position_px;
  }

  // Once summed, times geometry.theta_to_pixels, this is the gradient of theta.
  template <class Real>
  STN_INLINE void pull_back(const Geometry<Scalar, D>& geometry, const PerAxis<Real, D>& output_px,
                            const PerAxis<Real, D>& by_position,
                            MatrixGradient<Real, D>& sum) const {
    input_from_output.pull_back(from_centre(geometry, output_px), by_position, sum);
  }

 private:
  template <class Real>
  static STN_INLINE PerAxis<Real, D> from_centre(const Geometry<Scalar, D>& geometry,
                                                 PerAxis<Real, D> output_px) {
    STN_UNROLL
    for (int a = 0; a < D; ++a) output_px[a] -= geometry.output[a].shift;
    return output_px;
  }
};

}  // namespace stnkit

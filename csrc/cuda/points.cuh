// Where the points of a sampling call are: loading grids and matrices, and following the index.
#pragma once

// The index check must survive a release build.
#undef NDEBUG
#include <cassert>

#include "cuda/elements.cuh"
#include "cuda/tiling.cuh"
#include "math/sources.h"

namespace stnkit {

template <class Real, int D>
STN_DEVICE Matrix<Real, D> load_theta(const Theta& theta, int64_t item) {
  Matrix<Real, D> matrix;
  with_pixels<Real>(theta.data, theta.dtype, [&](auto data) {
    const auto own = data + item * theta.batch_stride;
    matrix = Matrix<Real, D>::load(theta.projective, [&](int row, int column) {
      const int64_t at = row * theta.row_stride + column * theta.column_stride;
      return own.template read<Real>(at).lane[0];
    });
  });
  return matrix;
}

template <class Real, class Index, int D>
STN_DEVICE PerAxis<Real, D> as_position(const PerAxis<Index, D>& pixel) {
  return generate<D>([&](int a) { return Real(pixel[a]); });
}

STN_DEVICE int64_t checked_image(const ImageIndex& index, int64_t item) {
  const int64_t image = index[item];
  if (index.data) assert(image >= 0 && image < index.images && "stnkit: index out of range");
  return image;
}

// These tell the compiler what the host has checked, so that it drops the code for the rest.
template <class Real, int D>
STN_DEVICE void assume_no_derivative(Geometry<Real, D>& geometry) {
  geometry.is_derivative = false;
  for (auto& derivative : geometry.derivative) derivative = {0, 1};
}

template <class Real, int D>
STN_DEVICE void assume_common_rules(Geometry<Real, D>& geometry) {
  assume_no_derivative(geometry);
  geometry.has_cutoff = false;
  for (auto& boundary : geometry.boundary) {
    if (boundary.padding != Padding::reflection) boundary.padding = Padding::zeros;
  }
}

// A point's coordinates, moved with as few instructions as their number allows.
template <class Real, int D>
struct alignas(sizeof(Real) * (D == 2 ? 2 : 1)) PackedPoint {
  PerAxis<Real, D> coordinate;
};

template <class Real, int D>
bool has_packed_points(const Image& grid) {
  uint64_t bits = reinterpret_cast<uintptr_t>(grid.data);
  for (const int64_t stride : {grid.batch_stride, grid.stride[0], grid.stride[1], grid.stride[2]})
    bits |= stride * sizeof(Real);
  return size_of(grid.dtype) == sizeof(Real) && (D == 1 || grid.channel_stride == 1) &&
         bits % alignof(PackedPoint<Real, D>) == 0;
}

template <class Real, int D>
struct Points {
  using Index = IntegerOf<Real>;

  Geometry<Real, D> geometry;
  Theta theta;
  View<Index, D> grid;
  bool is_packed;
  ImageIndex index;

  static Points of(const Sampling& sampling, const Image& input, const Image& output) {
    return {Geometry<Real, D>::of(sampling.options, input.size, output.size),
            sampling.coordinates.theta, View<Index, D>::of(sampling.coordinates.grid),
            has_packed_points<Real, D>(sampling.coordinates.grid), sampling.index};
  }

  STN_DEVICE bool from_matrix() const { return geometry.source == Source::matrix; }

  STN_DEVICE int64_t image_of(int64_t item) const { return checked_image(index, item); }
};

// The points of one item.
template <class Real, int D>
struct Locator {
  using Index = IntegerOf<Real>;
  using Position = PerAxis<Real, D>;

  struct alignas(16) Matrices {
    MatrixSource<Real, D> source;
    Matrix<Real, D> theta;
  };

  const Points<Real, D>& points;
  int64_t item;
  const Matrices& matrices;
  Geometry<Real, D> geometry = points.geometry;

  static STN_DEVICE Matrices load_matrices(const Points<Real, D>& points, int64_t item) {
    if (!points.from_matrix()) return {};
    const auto theta = load_theta<Real, D>(points.theta, item);
    return {MatrixSource<Real, D>::of(points.geometry, theta), theta};
  }

  // For a block whose threads are all here and all on `item`. Its matrix is loaded once, and kept
  // in shared memory to leave the registers to loads.
  static STN_DEVICE Locator of_block(const Points<Real, D>& points, int64_t item) {
    __shared__ Matrices shared;
    if (points.from_matrix()) {
      if (threadIdx.x == 0) shared = load_matrices(points, item);
      __syncthreads();
    }
    return {points, item, shared};
  }

  template <int P>
  STN_DEVICE PerAxis<Position, P> positions(const PerAxis<Index, D> (&pixel)[P]) const {
    if (points.from_matrix()) {
      // Stops the compiler from moving the matrix back into registers for a whole loop.
      asm volatile("" ::: "memory");
      return generate<P>([&](int p) {
        return matrices.source.position(geometry, as_position<Real>(pixel[p]),
                                        [&] { return matrices.theta; });
      });
    }
    const auto& grid = points.grid;
    Position coordinate[P];
    if (points.is_packed) {
      STN_UNROLL
      for (int p = 0; p < P; ++p) {
        const Real* at = grid.template item<Real>(item).displaced_by(grid.offset(pixel[p])).at;
        const auto packed = *reinterpret_cast<const PackedPoint<Real, D>*>(at);
        coordinate[p] = packed.coordinate;
      }
    } else {
      with_pixels<Real>(grid.data, grid.dtype, [&](auto data) {
        STN_UNROLL
        for (int a = 0; a < D; ++a) {
          const auto component = data + (item * grid.batch_stride + a * grid.channel_stride);
          STN_UNROLL
          for (int p = 0; p < P; ++p) {
            coordinate[p][a] = component.template read<Real>(grid.offset(pixel[p])).lane[0];
          }
        }
      });
    }
    return generate<P>(
        [&](int p) { return grid_position(geometry, coordinate[p], as_position<Real>(pixel[p])); });
  }

  template <class Kernel, int P>
  STN_DEVICE auto stencils(const PerAxis<Index, D> (&pixel)[P]) const {
    const auto position = positions(pixel);
    return generate<P>([&](int p) { return Stencil<Kernel, Real, D>(geometry, position[p]); });
  }
};

// Whether assume_common_rules holds, with no fill.
inline bool has_common_rules(const Sampling& sampling) {
  bool common = !sampling.fill.data && !sampling.is_derivative();
  for (int a = 0; a < sampling.rank; ++a) {
    const Padding padding = sampling.options.padding[a];
    common &= padding != Padding::circular && padding != Padding::cutoff;
  }
  return common;
}

inline int taps_of(const Sampling& sampling) {
  int taps = 1;
  visit_filter(sampling.options.filter, [&]<class Kernel>(Kernel) {
    for (int a = 0; a < sampling.rank; ++a) taps *= Kernel::taps;
  });
  return taps;
}

// Calls visit(Kernel{}, Constant<D>{}).
template <class Visit>
void visit_stencil(const Sampling& sampling, Visit&& visit) {
  visit_filter(sampling.options.filter, [&](auto kernel) {
    visit_rank(sampling.rank, [&](auto rank) { visit(kernel, rank); });
  });
}

}  // namespace stnkit

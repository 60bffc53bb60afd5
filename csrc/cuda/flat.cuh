// Sampling at a grid, with the whole batch's points in one list and a thread on each.
//
// These kernels take any padding and any shape, but only what 32 bits can number, and no fill or
// derivative. With few channels or small planes, that spares most of the general kernels' work.
#pragma once

#include "cuda/lookahead.cuh"
#include "cuda/reading.cuh"
#include "cuda/tap_offsets.cuh"

namespace stnkit {

// Whether these kernels can do a call that reads `image` through stencils and walks `points`.
bool can_flatten(const Sampling& sampling, const Image& image, const Image& points);

// An image whose every offset fits in 31 bits.
template <class Index, int D>
struct FlatView {
  void* data;
  int batch_stride, channel_stride;
  Index stride[D];

  static FlatView of(const Image& image) {
    FlatView view{image.data, int(image.batch_stride), int(image.channel_stride)};
    for (int a = 0; a < D; ++a) view.stride[a] = image.stride[a];
    return view;
  }
};

template <class Real, int D>
struct Flat {
  Geometry<Real, D> geometry;
  ImageIndex index;
  const PackedPoint<Real, D>* grid;
  int grid_stride;  // per item
  FlatView<IntegerOf<Real>, D> input;
  FlatView<int, 1> output;  // or the upstream gradient, with an item's pixels in one row
  int points, channels;
  Divisor per_item;
  Lookahead lookahead;

  static Flat of(const Sampling& sampling, const Image& input, const Image& output) {
    const Image& grid = sampling.coordinates.grid;
    Flat call{Geometry<Real, D>::of(sampling.options, input.size, output.size),
              sampling.index,
              static_cast<const PackedPoint<Real, D>*>(grid.data),
              int(grid.batch_stride / D),
              FlatView<IntegerOf<Real>, D>::of(input),
              FlatView<int, 1>::of(output),
              int(output.batch * output.pixels()),
              int(output.channels),
              Divisor::of(output.pixels())};
    call.output.stride[0] = pixel_stride(output);
    return call;
  }

  struct Point {
    int image;
    int output;  // the offset of its first channel
    PerAxis<Real, D> coordinate;
  };

  STN_DEVICE Point point(int number) const {
    int item = number;
    const int pixel = per_item.peel(item);
    return {index.data ? int(checked_image(index, item)) : item,
            item * output.batch_stride + pixel * output.stride[0],
            PackedPoint<Real, D>(*displaced(grid, item * grid_stride + pixel)).coordinate};
  }

  template <class Kernel>
  STN_DEVICE Stencil<Kernel, Real, D> stencil(const Point& point) const {
    auto plain = geometry;
    assume_no_derivative(plain);
    plain.source = Source::normalized;
    return {plain, grid_position(plain, point.coordinate, {})};
  }
};

// Calls visit(T{}, Real{}, Kernel{}, Constant<D>{}).
template <class Visit>
void visit_flat(const Sampling& sampling, Dtype dtype, Visit&& visit) {
  visit_element(dtype, [&]<class T>(T element) {
    visit_stencil(sampling, [&]<class Kernel, int D>(Kernel kernel, Constant<D> rank) {
      if constexpr (Kernel::taps <= 2 && D > 1) visit(element, RealOf<T>{}, kernel, rank);
    });
  });
}

}  // namespace stnkit

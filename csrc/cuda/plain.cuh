// The commonest calls, with their options settled at compile time: a float32 affine matrix or
// contiguous grid, and common rules. With few channels the general kernels spend more instructions
// on their options than on their taps, and these do not.
//
// A thread takes P points, a tile apart along the last axis, and C channels at a time.
#pragma once

#include <algorithm>

#include "cuda/lookahead.cuh"
#include "cuda/planes.cuh"
#include "cuda/reading.cuh"

namespace stnkit {

// Whether the taps along x are side by side in memory, away from the borders for a cubic stencil.
bool reads_in_rows(const Sampling& sampling, const Image& input);

// Each further kind of stencil would add to the time that an install takes.
constexpr bool has_plain_kernel(int rank, int taps, bool in_rows, bool from_matrix) {
  return in_rows ? rank > 1 && taps > 1 && taps <= 16 : from_matrix && rank == 2 && taps <= 4;
}

bool is_plain(const Sampling& sampling, const Image& input, const Image& output);

// Whether some axis brings a point that is beyond an end back onto the image.
inline bool holds_points(const Sampling& sampling) {
  return std::ranges::any_of(sampling.options.padding, [](Padding padding) {
    return padding == Padding::border || padding == Padding::reflection;
  });
}

// Whether the coordinates are a float32 affine matrix or contiguous grid.
bool has_plain_coordinates(const Sampling& sampling);

// `geometry`, with what is_plain has checked spelled out for the compiler. `kUnfolded` adds that
// the filter pads the point, and that no axis reflects.
template <bool kUnfolded, int D>
STN_DEVICE Geometry<float, D> plain_geometry(Geometry<float, D> geometry) {
  assume_common_rules(geometry);
  geometry.source = Source::normalized;
  for (auto& boundary : geometry.boundary) {
    boundary.reach = INFINITY;
    if (kUnfolded) boundary.padding = Padding::zeros;
  }
  return geometry;
}

template <int D>
STN_DEVICE MatrixSource<float, D> load_plain_matrix(const Geometry<float, D>& geometry,
                                                    const float* theta) {
  const auto read = [&](int row, int column) { return __ldg(theta + row * (D + 1) + column); };
  return MatrixSource<float, D>::of(geometry, Matrix<float, D>::load(false, read));
}

template <int D>
struct PlainCall {
  Geometry<float, D> geometry;
  ImageIndex index;
  const float* coordinates;
  uint32_t coordinates_stride;  // per item
  View<int, D> input, output;
  int size[D];            // of the output
  int width_bits;         // a block's threads are this wide
  int height;             // and this tall
  int rounds;             // of P points
  int group_channels;     // per block
  Divisor slabs, groups;  // blocks along z, and across the channels
  int first_item;
  dim3 blocks;  // for one item
  // Items that share images take each group of channels together, while its planes are in L2.
  bool group_by_group;
  Divisor inner;  // the items of a launch if so, and otherwise the groups
  Lookahead lookahead;

  int threads() const { return height << width_bits; }
  int64_t blocks_per_item() const { return int64_t(blocks.x) * blocks.y * blocks.z; }

  // For a kernel that reads `sampled` through its stencils, and `upstream` unless that is absent.
  void look_ahead(const Sampling& sampling, const Image& points, const Image& sampled,
                  const Image& upstream = {}) {
    if (group_by_group) return;
    const int64_t passes = points.batch * groups.value;
    lookahead = Lookahead(points.batch * blocks_per_item());
    lookahead.add(sampling.coordinates.grid);
    lookahead.add(upstream, passes);
    if (reads_most_of(sampling, sampled, points)) lookahead.add(sampled, passes);
  }

  static PlainCall of(const Sampling& sampling, const Image& input, const Image& output, int points,
                      int rounds, int group_channels, int widest = 0) {
    const Coordinates& from = sampling.coordinates;
    PlainCall call{Geometry<float, D>::of(sampling.options, input.size, output.size),
                   sampling.index,
                   static_cast<const float*>(from.theta.data ? from.theta.data : from.grid.data),
                   uint32_t(from.theta.data ? from.theta.batch_stride : from.grid.batch_stride),
                   View<int, D>::of(input),
                   View<int, D>::of(output)};
    for (int a = 0; a < D; ++a) call.size[a] = output.size[a];
    // A rotated row crosses many cache lines, so a matrix gets squarer warps.
    const int64_t width = output.size[0], depth = points * rounds;
    const bool narrow = (from.theta.data && size_of(input.dtype) > 1) ||
                        (width % 32 && width % 32 <= 16 && width < 128);
    call.group_by_group = sampling.index.data || input.batch < output.batch;
    call.width_bits = bits_for(smaller<int64_t>(width, widest ? widest : narrow ? 16 : 32));
    const int64_t rows = D == 2 ? divide_up(output.size[1], depth) : output.size[1];
    const int rows_per_warp = larger(kWarp >> call.width_bits, 1);
    const int64_t even = divide_up(rows, divide_up<int64_t>(rows, kBlock >> call.width_bits));
    call.height = divide_up<int64_t>(even, rows_per_warp) * rows_per_warp;
    call.rounds = rounds;
    call.group_channels = group_channels;
    call.slabs = Divisor::of(D == 2 ? 1 : divide_up(output.size[2], depth));
    call.groups = Divisor::of(output.channels / group_channels);
    call.blocks = dim3(divide_up<int64_t>(width, 1 << call.width_bits),
                       divide_up<int64_t>(rows, call.height), call.slabs.value * call.groups.value);
    return call;
  }
};

template <class Kernel, int D, bool kMatrix, bool kRows, int P>
struct PlainThread {
  using Own = Stencil<Kernel, float, D>;

  const PlainCall<D>& call;
  Geometry<float, D> geometry;
  int item, group, slab;
  PerAxis<int, D> next;
  const float* coordinates;
  MatrixSource<float, D> matrix;

  STN_DEVICE explicit PlainThread(const PlainCall<D>& call)
      : call(call), geometry(plain_geometry<(kRows && Kernel::pads_the_point)>(call.geometry)) {
    int outer = blockIdx.z;
    slab = D > 2 ? call.slabs.peel(outer) : 0;
    const int inner = call.inner.peel(outer);
    group = call.group_by_group ? outer : inner;
    item = call.first_item + (call.group_by_group ? inner : outer);
    next[0] = (blockIdx.x << call.width_bits) + (threadIdx.x & (1 << call.width_bits) - 1);
    next[1] =
        blockIdx.y * call.height * (D > 2 ? 1 : P * call.rounds) + (threadIdx.x >> call.width_bits);
    if constexpr (D > 2) next[2] = slab * P * call.rounds;
    coordinates = call.coordinates + uint64_t(uint32_t(item)) * call.coordinates_stride;
    if constexpr (kMatrix) matrix = load_plain_matrix(geometry, coordinates);
  }

  STN_DEVICE void look_ahead() const { call.lookahead.fetch(call.first_item * call.blocks.z); }

  // Its number among those of the item.
  STN_DEVICE int block() const {
    return ((group * call.slabs.value + slab) * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  }

  STN_DEVICE int image() const { return call.index.data ? checked_image(call.index, item) : item; }

  struct Point {
    PerAxis<int, D> pixel;
    bool live;
    int number;  // in x, y, z order, as in the grid
    PerAxis<float, D> position;
  };

  // The next P points. One past the image's end is at a harmless position.
  STN_DEVICE PerAxis<Point, P> advance() {
    return generate<P>([&](int) {
      Point point{next, true};
      STN_UNROLL
      for (int a = D - 1; a >= 0; --a) {
        point.live &= next[a] < call.size[a];
        point.number = point.number * call.size[a] + next[a];
      }
      next[D - 1] += D > 2 ? 1 : call.height;
      const auto output_px = as_position<float>(point.pixel);
      if constexpr (kMatrix) {
        point.position = matrix.position(geometry, output_px, [] { return Matrix<float, D>{}; });
      } else {
        PerAxis<float, D> coordinate{};
        if (point.live && D == 2) {
          const float2 both = __ldg(reinterpret_cast<const float2*>(coordinates) + point.number);
          coordinate[0] = both.x, coordinate[1] = both.y;
        } else if (point.live) {
          coordinate =
              generate<D>([&](int a) { return __ldg(coordinates + point.number * D + a); });
        }
        point.position = grid_position(geometry, coordinate, output_px);
      }
      return point;
    });
  }

  struct Extent {
    PerAxis<float, D> least, most;

    // It passes over NaN.
    STN_DEVICE void include(int axis, float position) {
      least[axis] = fminf(least[axis], position), most[axis] = fmaxf(most[axis], position);
    }
  };

  static STN_DEVICE Extent extent_of(const PerAxis<Point, P>& points) {
    Extent extent{points[0].position, points[0].position};
    STN_UNROLL
    for (int i = D; i < P * D; ++i) extent.include(i % D, points[i / D].position[i % D]);
    return extent;
  }

  // Whether the whole warp's points are live, and their stencils clear of the edges.
  STN_DEVICE bool are_interior(const PerAxis<Point, P>& points) const {
    using Axis = Taps<Kernel, float>;
    const Extent extent = extent_of(points);
    bool all = points[P - 1].live;
    STN_UNROLL
    for (int a = 0; a < D; ++a)
      all &= extent.least[a] > Axis::kInteriorFrom &
             extent.most[a] < Axis::interior_to(geometry.boundary[a]);
    // A matrix that puts one point at NaN leaves none finite.
    STN_UNROLL
    for (int i = 0; i < (kMatrix ? 0 : P * D); ++i) all &= !isnan(points[i / D].position[i % D]);
    return __all_sync(kWholeWarp, all);
  }

  // Calls visit(p, stencil, taps) for each point, with `taps` for Stencil::gather or slopes.
  template <class Visit>
  STN_DEVICE void for_each_stencil(const PerAxis<Point, P>& points, bool are_interior,
                                   Visit&& visit) const {
    const auto place = [&](auto interior) {
      STN_UNROLL
      for (int p = 0; p < P; ++p) {
        const Own stencil = stencil_at(interior, points[p].position);
        visit(p, stencil, taps_of(interior, stencil));
      }
    };
    if (are_interior) return place(Constant<true>{});
    place(Constant<false>{});
  }

  template <bool kInterior>
  STN_DEVICE Own stencil_at(Constant<kInterior>, const PerAxis<float, D>& position) const {
    return kInterior ? Own(position) : Own(geometry, position);
  }

  template <bool kInterior>
  STN_DEVICE auto taps_of(Constant<kInterior>, const Own& stencil) const {
    if constexpr (kInterior || (kRows && Kernel::pads_the_point)) {
      return taps_in_rows(stencil, call.input.stride, 0);
    } else {
      return taps_anywhere(stencil, call.input.stride, 0);
    }
  }

  // is_plain has checked that these strides are narrow, which spares most of the arithmetic.
  template <class T>
  STN_DEVICE Pixels<T> first_channel(const View<int, D>& view, uint32_t image) const {
    const uint32_t channel = group * call.group_channels;
    return Pixels<T>{view.data, {}} + (uint64_t(image) * uint32_t(view.batch_stride) +
                                       uint64_t(channel) * uint32_t(view.channel_stride));
  }
};

// Whether placing a stencil anywhere costs much beside reading C channels through it.
template <class Kernel, int D, int C>
inline constexpr bool kWantsShortcut = Kernel::taps > 2 || (D > 2 && C == 1);

template <class Arguments>
void enqueue_plain(void (*kernel)(Arguments), int64_t items, const Launch& launch, Arguments call,
                   size_t shared_bytes = 0) {
  const int64_t most = 65535 / call.blocks.z;
  for (int64_t first = 0; first < items; first += most) {
    call.first_item = first;
    dim3 blocks = call.blocks;
    const int64_t count = smaller(most, items - first);
    blocks.z *= count;
    call.inner = call.group_by_group ? Divisor::of(count) : call.groups;
    enqueue(kernel, blocks, call.threads(), launch, call, shared_bytes);
  }
}

// How many channels a thread takes at a time.
inline int plain_run(const Image& image) {
  return image.channels % 4 == 0 ? 4 : image.channels == 3 ? 3 : 1;
}

// Calls visit(T{}, Kernel{}, Constant<D>{}, Constant<kMatrix>{}, Constant<C>{}, Constant<kRows>{}).
template <class Visit>
void visit_plain(const Sampling& sampling, const Image& input, bool in_rows, Visit&& visit) {
  const bool from_matrix = sampling.options.source == Source::matrix;
  visit_types(input.dtype, false, [&]<class T, class Real>(T element, Real) {
    visit_stencil(sampling, [&]<class Kernel, int D>(Kernel kernel, Constant<D> rank) {
      visit_constant<false, true>(in_rows, [&]<bool kRows>(Constant<kRows> rows) {
        visit_constant<false, true>(from_matrix, [&]<bool kMatrix>(Constant<kMatrix> matrix) {
          if constexpr (sizeof(Real) == 4 &&
                        has_plain_kernel(D, kTaps<Kernel, D>, kRows, kMatrix)) {
            visit_constant<1, 3, 4>(plain_run(input),
                                    [&](auto C) { visit(element, kernel, rank, matrix, C, rows); });
          }
        });
      });
    });
  });
}

}  // namespace stnkit

// The commonest calls, with their options settled at compile time: a float32 affine matrix or
// contiguous grid, and common rules. With few channels the general kernels spend more instructions
// on their options than on their taps, and these do not.
//
// A thread takes P points, a tile apart along the last axis, and C channels at a time.
#pragma once

#include <algorithm>

#include "cuda/points.cuh"
#include "cuda/tap_offsets.cuh"

namespace stnkit {

// Whether the taps along x are side by side in memory, away from the borders for a cubic stencil.
bool reads_in_rows(const Sampling& sampling, const Image& input);

// Each further kind of stencil would add to the time that an install takes.
constexpr bool has_plain_kernel(int rank, int taps, bool in_rows) {
  return in_rows ? rank > 1 && taps > 1 && taps <= 16 : rank == 2 && taps <= 4;
}

bool is_plain(const Sampling& sampling, const Image& input, const Image& output);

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

template <class T>
STN_DEVICE Pixels<T> opaque(Pixels<T> pixels) {
  asm volatile("" : "+l"(pixels.at));
  __builtin_assume(__isGlobal(pixels.at));
  return pixels;
}

// The pixel at `offset` of `channel`, which must be a constant. Adding the channel last spares
// the registers an address for each channel.
template <class T, class Offset>
STN_DEVICE float read_plane(Pixels<T> first, Offset offset, int channel, int channel_stride,
                            bool wanted) {
  int64_t column = 0;
  if constexpr (std::is_same_v<Offset, RowOffset>) {
    first = first.displaced_by(offset.row), column = offset.column;
  } else {
    first = first.displaced_by(offset);
  }
  STN_UNROLL
  for (int c = 0; c < channel; ++c) first = first.displaced_by(channel_stride);
  return first.template read<float>(column, wanted).lane[0];
}

// The gradient by the position, of a point whose C channels from `planes` on have these gradients.
template <int C, class Stencil, class Taps, class T>
STN_DEVICE auto plain_slopes(const Stencil& stencil, const Taps& taps, Pixels<T> planes,
                             int channel_stride, const PerAxis<float, C>& amount) {
  const auto over_channels = [&](auto tap) {
    float dot = 0;
    STN_UNROLL
    for (int c = 0; c < C; ++c) {
      dot += amount[c] * read_plane(planes, tap, c, channel_stride, is_inside(tap));
    }
    return is_inside(tap) ? dot : 0;
  };
  return stencil.slopes(taps.offsets, over_channels, taps.base);
}

template <int D>
struct PlainCall {
  Geometry<float, D> geometry;
  ImageIndex index;
  const float* coordinates;
  int64_t coordinates_stride;  // per item
  View<int, D> input, output;
  int size[D];            // of the output
  int width_bits;         // a block's threads are this wide
  int height;             // and this tall
  int rounds;             // of P points
  int group_channels;     // per block
  Divisor slabs, groups;  // blocks along z, and across the channels
  int64_t first_item;
  dim3 blocks;  // for one item

  int threads() const { return height << width_bits; }
  int64_t blocks_per_item() const { return int64_t(blocks.x) * blocks.y * blocks.z; }

  static PlainCall of(const Sampling& sampling, const Image& input, const Image& output, int points,
                      int rounds, int group_channels, int widest = 0) {
    const Coordinates& from = sampling.coordinates;
    PlainCall call{Geometry<float, D>::of(sampling.options, input.size, output.size),
                   sampling.index,
                   static_cast<const float*>(from.theta.data ? from.theta.data : from.grid.data),
                   from.theta.data ? from.theta.batch_stride : from.grid.batch_stride,
                   View<int, D>::of(input),
                   View<int, D>::of(output)};
    for (int a = 0; a < D; ++a) call.size[a] = output.size[a];
    // A rotated row crosses many cache lines, so a matrix gets squarer warps.
    const int64_t width = output.size[0], depth = points * rounds;
    const bool narrow = (from.theta.data && size_of(input.dtype) > 1) ||
                        (width % 32 && width % 32 <= 16 && width < 128);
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
  int64_t item;
  int group, block;  // `block` numbers those of the item
  PerAxis<int, D> next;
  const float* coordinates;
  MatrixSource<float, D> matrix;

  STN_DEVICE explicit PlainThread(const PlainCall<D>& call)
      : call(call), geometry(plain_geometry < kRows && Kernel::pads_the_point > (call.geometry)) {
    int rest = blockIdx.z;
    const int slab = D > 2 ? call.slabs.peel(rest) : 0;
    group = call.groups.peel(rest);
    item = call.first_item + rest;
    block = ((blockIdx.z - rest * call.blocks.z) * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    next[0] = (blockIdx.x << call.width_bits) + (threadIdx.x & (1 << call.width_bits) - 1);
    next[1] =
        blockIdx.y * call.height * (D > 2 ? 1 : P * call.rounds) + (threadIdx.x >> call.width_bits);
    if constexpr (D > 2) next[2] = slab * P * call.rounds;
    coordinates = call.coordinates + item * call.coordinates_stride;
    if constexpr (kMatrix) matrix = load_plain_matrix(geometry, coordinates);
  }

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

  // Calls visit(stencil, taps), where `taps` are for Stencil::gather or Stencil::slopes.
  template <class Visit>
  STN_DEVICE void with_stencil(const Point& point, Visit&& visit) const {
    const auto in_rows = [&](const Own& stencil) {
      visit(stencil, taps_in_rows(stencil, call.input.stride, 0));
    };
    if constexpr (kRows && Kernel::pads_the_point) {
      in_rows(Own(geometry, point.position));
    } else if (kRows && __all_sync(kWholeWarp, Own::is_plain(geometry, point.position))) {
      in_rows(Own(point.position));
    } else {
      const Own stencil(geometry, point.position);
      visit(stencil, taps_anywhere(stencil, call.input.stride, 0));
    }
  }

  template <class T>
  STN_DEVICE Pixels<T> first_channel(const View<int, D>& view, int64_t image) const {
    return view.template item<T>(image) + group * call.group_channels * view.channel_stride;
  }
};

template <class Arguments>
void enqueue_plain(void (*kernel)(Arguments), int64_t items, const Launch& launch, Arguments call,
                   size_t shared_bytes = 0) {
  const int64_t most = 65535 / call.blocks.z;
  for (call.first_item = 0; call.first_item < items; call.first_item += most) {
    dim3 blocks = call.blocks;
    blocks.z *= smaller(most, items - call.first_item);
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
        constexpr int taps = kTaps<Kernel, D>;
        if constexpr (sizeof(Real) == 4 && has_plain_kernel(D, taps, kRows)) {
          visit_constant<false, true>(from_matrix, [&](auto matrix) {
            visit_constant<1, 3, 4>(plain_run(input),
                                    [&](auto C) { visit(element, kernel, rank, matrix, C, rows); });
          });
        }
      });
    });
  });
}

}  // namespace stnkit

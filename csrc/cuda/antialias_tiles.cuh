// The points of an antialiasing block: a tile of kBlock of them, in Morton order so that any run
// of them is compact, and each one's box of taps.
#pragma once

#include "cuda/points.cuh"
#include "math/footprint_taps.h"

namespace stnkit {

inline constexpr int kTileBits = 8;
static_assert(kBlock == 1 << kTileBits);

// Numbers blocks by tile, item and slab of channels.
template <int D>
struct MortonTiles {
  int axis_of_bit[kTileBits];
  int bits[D];
  Divisor tiles[D], items;
  int64_t size[D], per_item;

  static MortonTiles of(const Image& points) {
    MortonTiles t{};
    for (int& axis : t.axis_of_bit) {
      const auto rank = [&](int a) {
        return std::pair(points.size[a] <= 1 << t.bits[a], t.bits[a]);
      };
      for (int a = 1; a < D; ++a) axis = rank(a) < rank(axis) ? a : axis;
      ++t.bits[axis];
    }
    t.per_item = 1;
    for (int a = 0; a < D; ++a) {
      t.size[a] = points.size[a];
      t.tiles[a] = Divisor::of(checked_count(divide_up(t.size[a], int64_t(1) << t.bits[a])));
      t.per_item *= t.tiles[a].value;
    }
    t.items = Divisor::of(checked_count(points.batch));
    return t;
  }

  unsigned blocks(int64_t slabs = 1) const { return checked_count(per_item * items.value * slabs); }
};

// This thread's point. One past the output's end stands at the last pixel.
template <class Index, int D>
struct OwnPoint {
  PerAxis<Index, D> pixel;
  int item, slab;
  bool exists = true;

  STN_DEVICE explicit OwnPoint(const MortonTiles<D>& t) {
    int rest = blockIdx.x;
    STN_UNROLL
    for (int a = 0; a < D; ++a) {
      Index at = t.tiles[a].peel(rest);
      STN_UNROLL
      for (int bit = kTileBits - 1; bit >= 0; --bit) {
        if (t.axis_of_bit[bit] == a) at = 2 * at + (threadIdx.x >> bit & 1);
      }
      exists &= at < Index(t.size[a]);
      pixel[a] = smaller(at, Index(t.size[a]) - 1);
    }
    item = t.items.peel(rest), slab = rest;
  }

  // Its place in a count through the item, x first.
  STN_DEVICE Index number(const MortonTiles<D>& t) const {
    Index total = 0;
    STN_UNROLL
    for (int a = D - 1; a >= 0; --a) total = total * Index(t.size[a]) + pixel[a];
    return total;
  }
};

// A point and what it was made from.
template <class Real, int D>
struct Located {
  MatrixJacobian<Real, D> of_matrix;
  GridJacobian<Real, D> of_grid;
  FilteredPoint<Real, D> point;
};

template <class Real, class Index, int D>
STN_DEVICE Located<Real, D> locate(const Locator<Real, D>& locator, const MortonTiles<D>& tiles,
                                   const PerAxis<Index, D>& pixel, int radius, bool for_slopes) {
  const Geometry<Real, D>& geometry = locator.points.geometry;
  const auto output_px = as_position<Real>(pixel);
  Located<Real, D> found;
  PerAxis<Real, D> position_px;
  Square<Real, D> jacobian;
  if (locator.points.from_matrix()) {
    const auto& source = locator.matrices.source;
    position_px = source.position(geometry, output_px, [&] { return locator.matrices.theta; });
    found.of_matrix = found.of_matrix.of(geometry, source.input_from_output, output_px);
    jacobian = found.of_matrix.value;
  } else {
    const auto& grid = locator.points.grid;
    const auto has = [&](int b, int side) {
      return side < 0 ? pixel[b] > 0 : pixel[b] + 1 < Index(tiles.size[b]);
    };
    PerAxis<Real, D> coordinate, around[D][2];
    with_pixels<Real>(grid.data, grid.dtype, [&](auto data) {
      const auto read = [&](Index offset, bool wanted) {
        return per_axis<D>([&](int a) {
          const auto part = data + (locator.item * grid.batch_stride + a * grid.channel_stride);
          return part.template read<Real>(grid.offset(pixel) + offset, wanted).lane[0];
        });
      };
      coordinate = read(0, true);
      STN_UNROLL
      for (int b = 0; b < D; ++b) {
        around[b][0] = read(-grid.stride[b], has(b, -1));
        around[b][1] = read(grid.stride[b], has(b, 1));
      }
    });
    position_px = grid_position(geometry, coordinate, output_px);
    found.of_grid = found.of_grid.of(geometry, coordinate, [&](int b, int side) {
      return per_axis<D>([&](int a) { return has(b, side) ? around[b][side > 0][a] : Real(NAN); });
    });
    jacobian = found.of_grid.value();
  }
  found.point =
      found.point.of(geometry, position_px, Footprint<Real, D>::of(jacobian), radius, for_slopes);
  return found;
}

}  // namespace stnkit

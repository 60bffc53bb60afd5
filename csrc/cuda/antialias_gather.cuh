// The input's gradient of an antialiased affine warp, as a gather: each strip of input pixels looks
// through the inverse map for the few points that read it. It needs no atomics and is repeatable,
// but finds only taps that were inside the image before padding.
#pragma once

#include "cuda/antialias_backward.cuh"

namespace stnkit {

// All positions are measured from their image's centre.
template <class Real, int D>
struct InverseMap {
  bool usable;
  Square<Real, D> input_from_output, output_from_input;
  PerAxis<Real, D> shift;
  Square<Real, D> to_filter;
  Square<Real, D> filter_steps;  // how u moves for a step along each output axis, one to a row
  PerAxis<Real, D> reach;        // of the points that read a strip, from its middle's own point
};

template <class Profile, class Real, int D>
struct InverseCall : BoxCall<Profile, Real, D> {
  InverseMap<Real, D>* maps;  // one for each image, or null if none can be used
  Amounts<Real> amounts;
  Divisor blocks[D], groups;  // blocks along each axis of an image
};

// A thread's strips lie kGatherRows rows apart. In 1D there is only one.
inline constexpr int kGatherStrips = 8, kGatherRows = kBlock / kGatherStrips, kGatherTurns = 4;

template <int D>
STN_DEVICE Square<double, D> inverted(const Square<double, D>& m) {
  const auto cofactor = square_of<D>([&](int i, int j) {
    const int i1 = (i + 1) % D, i2 = (i + 2) % D, j1 = (j + 1) % D, j2 = (j + 2) % D;
    if (D == 3) return m[i1][j1] * m[i2][j2] - m[i1][j2] * m[i2][j1];
    return D == 1 ? 1 : i == j ? m[i1][j1] : -m[i1][j1];
  });
  const double determinant = dot(m[0], cofactor[0]);
  return square_of<D>([&](int i, int j) { return cofactor[j][i] / determinant; });
}

template <class Profile, class Real, int D>
__global__ void __launch_bounds__(kBlock)
    invert_maps(const __grid_constant__ InverseCall<Profile, Real, D> call) {
  // Past these a strip has too many points to look at, or float cannot place them.
  constexpr Real kMostReach = 8, kMostStep = 64;
  const int64_t item = thread_in_grid();
  if (item >= call.tiles.items.value) return;
  const auto matrix = Locator<Real, D>::load_matrices(call.points, item).source.input_from_output;
  InverseMap<Real, D> map{true};
  map.input_from_output = square_of<D>([&](int a, int b) { return matrix.entry[a][b]; });
  map.shift = per_axis<D>([&](int a) { return matrix.entry[a][D]; });
  const auto inverse =
      inverted(square_of<D>([&](int a, int b) { return double(matrix.entry[a][b]); }));
  map.output_from_input = square_of<D>([&](int b, int a) { return Real(inverse[b][a]); });
  const auto footprint = Footprint<Real, D>::of(map.input_from_output);
  map.to_filter = footprint.to_filter();
  map.filter_steps = transposed(product(map.to_filter, map.input_from_output));
  const auto corners = product(map.output_from_input, footprint.to_pixels());
  for (int b = 0; b < D; ++b) {
    Real reach = 0;
    for (int k = 0; k < D; ++k) {
      reach += fabs(corners[b][k]);
      map.usable &= fabs(map.input_from_output[b][k]) <= kMostStep;
    }
    map.usable &= reach <= kMostReach && isfinite(map.shift[b]);
    const Real rounding = 4 * std::numeric_limits<Real>::epsilon() * Real(call.tiles.size[b] + 8);
    map.reach[b] = call.profile.radius() * reach + rounding +
                   Real(kStrip - 1) / 2 * fabs(map.output_from_input[b][0]);
  }
  call.maps[item] = map;
}

// Adds the points from `low` to `high` along each axis up to A. `u` is for the first of them.
template <int A, class Profile, class Real, class Index, int D>
STN_DEVICE void gather_points(const InverseCall<Profile, Real, D>& call,
                              const InverseMap<Real, D>& map, const Pack<Real, kGroup>* amounts,
                              const PerAxis<Index, D>& low, const PerAxis<Index, D>& high,
                              Index outer, const PerAxis<Real, D>& u,
                              Real (&sums)[kGroup][kStrip]) {
  if constexpr (A < 0) {
    const Pack<Real, kGroup> amount = *displaced(amounts, outer);
    STN_UNROLL
    for (int i = 0; i < kStrip; ++i) {
      const Real weight =
          tap_weight(call.profile,
                     per_axis<D>([&](int k) { return i ? u[k] + i * map.to_filter[k][0] : u[k]; }));
      if (weight == 0) continue;
      STN_UNROLL
      for (int c = 0; c < kGroup; ++c) sums[c][i] += weight * amount.lane[c];
    }
  } else {
    outer *= Index(call.tiles.size[A]);
    PerAxis<Real, D> moved = u;
    _Pragma("unroll 1") for (Index at = outer + low[A]; at <= outer + high[A]; ++at) {
      gather_points<A - 1>(call, map, amounts, low, high, at, moved, sums);
      STN_UNROLL
      for (int k = 0; k < D; ++k) moved[k] -= map.filter_steps[A][k];
    }
  }
}

// Writes every element of call.image: zeros where the map is not usable.
template <class Profile, class Real, int D>
__global__ void __launch_bounds__(kBlock)
    gather_gradient(const __grid_constant__ InverseCall<Profile, Real, D> call) {
  using Index = IntegerOf<Real>;
  const Geometry<Real, D>& geometry = call.points.geometry;
  const StripImage<Real, D>& image = call.image;
  int rest = blockIdx.x;
  const int group = call.groups.peel(rest);
  auto pixel = per_axis<D>([&](int a) { return Index(call.blocks[a].peel(rest)); });
  const int item = rest;
  if constexpr (D == 1) {
    pixel[0] = (pixel[0] * kBlock + threadIdx.x) * kStrip;
  } else {
    pixel[0] = (pixel[0] * kGatherStrips + threadIdx.x % kGatherStrips) * kStrip;
    pixel[1] = pixel[1] * kGatherRows * kGatherTurns + threadIdx.x / kGatherStrips;
  }
  const Index columns = geometry.boundary[0].size - pixel[0];
  if (columns <= 0) return;
  const InverseMap<Real, D> map = call.maps[item];
  const int channels = int(smaller<int64_t>(kGroup, call.channels - int64_t(group) * kGroup));
  Real* const planes = image.template item<Real>(item).at + group * (kGroup * image.channel_stride);

  _Pragma("unroll 1") for (int turn = 0; turn < (D > 1 ? kGatherTurns : 1); ++turn) {
    if constexpr (D > 1) {
      if (turn) pixel[1] += kGatherRows;
      if (pixel[1] >= geometry.boundary[1].size) return;
    }
    Real sums[kGroup][kStrip] = {};
    if (map.usable) {
      const auto tap = per_axis<D>(
          [&](int a) { return Real(pixel[a]) - geometry.input[a].shift - map.shift[a]; });
      auto middle = tap;
      middle[0] += Real(kStrip - 1) / 2;
      PerAxis<Index, D> low, high;
      PerAxis<Real, D> first;
      STN_UNROLL
      for (int b = 0; b < D; ++b) {
        const Real centre = dot(map.output_from_input[b], middle) + geometry.output[b].shift;
        const Real size = Real(call.tiles.size[b]);
        const Real least = clamp(ceil(centre - map.reach[b]), Real(0), size);
        low[b] = Index(least), first[b] = least - geometry.output[b].shift;
        high[b] = Index(clamp(floor(centre + map.reach[b]), Real(-1), size - 1));
      }
      const auto distance =
          per_axis<D>([&](int a) { return tap[a] - dot(map.input_from_output[a], first); });
      const auto u = per_axis<D>([&](int k) { return dot(map.to_filter[k], distance); });
      gather_points<D - 1>(call, map, call.amounts.of(item, group), low, high, Index(0), u, sums);
    }

    const Index place = image.offset(pixel);
    const auto store = [](Real* to, Real a, Real b, Real c, Real d) {
      *reinterpret_cast<Pack<Real, 4>*>(to) = {{a, b, c, d}};
    };
    STN_UNROLL
    for (int n = 0; n < 4; ++n) {
      if (image.channel_vectors) {
        Real* const to = displaced(planes, place + n * image.stride[0]);
        if (n < columns) store(to, sums[0][n], sums[1][n], sums[2][n], sums[3][n]);
      } else if (n < channels) {
        Real* const to = displaced(planes + n * image.channel_stride, place);
        if (image.row_vectors && columns >= kStrip) {
          store(to, sums[n][0], sums[n][1], sums[n][2], sums[n][3]);
          continue;
        }
        STN_UNROLL
        for (int i = 0; i < kStrip; ++i) {
          if (i < columns) to[i * image.stride[0]] = sums[n][i];
        }
      }
    }
  }
}

}  // namespace stnkit

// What the antialiasing kernels share.
//
// A block takes a tile of points. Each thread works out one point's box of taps and leaves it in
// shared memory. Then teams of threads take the points in turn, a thread to each strip of four
// columns. So a warp's loads fall on few cache lines, and neighbouring boxes are read while they
// still overlap in L1.
#pragma once

#include "cuda/antialias_boxes.cuh"
#include "cuda/antialias_tiles.cuh"

namespace stnkit {

// Calls visit(Profile{}, Real{}, Constant<D>{}).
template <class Visit>
void visit_antialias(const Sampling& sampling, Visit visit) {
  const bool cubic = sampling.options.filter == Filter::bicubic;
  if (sampling.wide) {
    return visit_rank(sampling.rank, [&](auto rank) { visit(AnyProfile{cubic}, double{}, rank); });
  }
  visit_constant<2, 3>(sampling.rank, [&](auto rank) {
    cubic ? visit(CubicProfile{}, float{}, rank) : visit(TentProfile{}, float{}, rank);
  });
}

// What every kernel that walks boxes is given.
template <class Profile, class Real, int D>
struct BoxCall {
  Profile profile;
  MortonTiles<D> tiles;
  Points<Real, D> points;
  StripImage<Real, D> image;
  View<IntegerOf<Real>, D> results;
  int64_t channels;
  Fill fill;

  // `image` is the input or its gradient, and `results` the output or its gradient.
  static BoxCall of(Profile profile, const Sampling& sampling, const Image& image,
                    const Image& results) {
    return {profile,
            MortonTiles<D>::of(results),
            Points<Real, D>::of(sampling, image, results),
            StripImage<Real, D>::of(image),
            View<IntegerOf<Real>, D>::of(results),
            results.channels,
            sampling.fill};
  }

  // Of the tap in the row at `distance`, and the column at `along_x`.
  STN_DEVICE Real weight(const TapBox<Real, D>& box, PerAxis<Real, D> distance,
                         Real along_x) const {
    distance[0] = along_x;
    return tap_weight(profile, box.in_filter(distance));
  }

  STN_DEVICE Real fill_of(int64_t channel) const {
    if (!fill.data || channel >= channels) return 0;
    return image.dtype == Dtype::float64
               ? Real(static_cast<const double*>(fill.data)[channel * fill.stride])
               : Real(static_cast<const float*>(fill.data)[channel * fill.stride]);
  }
};

}  // namespace stnkit

// A stencil as a dense window: K consecutive pixels on each axis, which wrap round under
// `circular`. Taps that a boundary rule sends to the same pixel are merged, and a pixel that no
// tap reads has weight zero. The scatters work on windows, since they need no masks.
#pragma once

#include "cuda/runtime.cuh"

namespace stnkit {

template <class Kernel, class Real, int D>
struct Window {
  using Index = IntegerOf<Real>;
  static constexpr int K = Kernel::taps;

  Index first[D];  // a pixel of the image, if the window touches any
  Real weight[D][K];
  bool touches, wraps = false;

  STN_DEVICE Window(const Geometry<Real, D>& geometry, const Stencil<Kernel, Real, D>& stencil,
                    bool live = true)
      : touches(live) {
    STN_UNROLL
    for (int a = 0; a < D; ++a) {
      const auto& taps = stencil.axis[a];
      const auto& boundary = geometry.boundary[a];
      if (K == 2 && boundary.padding != Padding::circular) {
        first[a] = taps.index[0] < 0 ? 0 : taps.index[0];
        const Real second = taps.inside[K - 1] ? taps.weight[K - 1] : 0;
        weight[a][0] = taps.inside[0] ? taps.weight[0] : second;
        weight[a][K - 1] = taps.inside[0] ? second : 0;
        touches &= taps.inside[0] || taps.inside[K - 1];
      } else if (taps.interior) {
        first[a] = taps.first;
        STN_UNROLL
        for (int k = 0; k < K; ++k) weight[a][k] = taps.weight[k];
      } else {
        merge(a, taps, boundary);
      }
    }
  }

  // How far along axis `a` of the window the pixel `index` is.
  STN_DEVICE Index place_of(int a, Index index, const Boundary<Real>& boundary) const {
    const Index past = index - first[a];
    return past < 0 ? past + boundary.size : past;
  }

  // Calls visit(place, weight) for each pixel, where place[a] counts from first[a].
  template <int A = D - 1, class Visit>
  STN_DEVICE void for_each(Real scale, Visit&& visit, PerAxis<int, D> place = {}) const {
    if constexpr (A < 0) {
      visit(place, scale);
    } else {
      STN_UNROLL
      for (int k = 0; k < K; ++k) {
        place[A] = k;
        for_each<A - 1>(scale * weight[A][k], visit, place);
      }
    }
  }

 private:
  STN_DEVICE void merge(int a, const Taps<Kernel, Real>& taps, const Boundary<Real>& boundary) {
    // As an unsigned number, the index of a tap that is outside is never the lowest.
    std::make_unsigned_t<Index> lowest = taps.index[0];
    STN_UNROLL
    for (int k = 1; k < K; ++k) {
      if (boundary.padding != Padding::circular)
        lowest = smaller<decltype(lowest)>(lowest, taps.index[k]);
    }
    first[a] = lowest;
    touches &= first[a] >= 0;
    wraps |= boundary.padding == Padding::circular && first[a] + K > boundary.size;
    for (Real& slot : weight[a]) slot = 0;
    STN_UNROLL
    for (int k = 0; k < K; ++k) {
      const Index place = place_of(a, taps.index[k], boundary);
      STN_UNROLL
      for (int slot = 0; slot < K; ++slot) {
        if (taps.inside[k] && place == slot) weight[a][slot] += taps.weight[k];
      }
    }
  }
};

}  // namespace stnkit

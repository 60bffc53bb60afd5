// What the kernels that add into the input's gradient with atomics share.
#pragma once

#include "cuda/clear.cuh"
#include "cuda/points.cuh"

namespace stnkit {

template <class Real, int D>
struct Scatter {
  using Index = IntegerOf<Real>;

  Tiling tiling;
  Points<Real, D> points;
  View<Index, D> upstream, sums;

  static Scatter of(const Sampling& sampling, const Image& upstream, const Image& sums,
                    const TilingWish& wish) {
    return {Tiling::of(upstream, wish), Points<Real, D>::of(sampling, sums, upstream),
            View<Index, D>::of(upstream), View<Index, D>::of(sums)};
  }

  STN_DEVICE Real* image(int64_t item) const {
    return sums.template item<Real>(points.image_of(item)).at;
  }
};

// The upstream gradient at P places, for `count` channels from `channel` on. A negative place,
// like a channel past the count, reads as zero.
template <class Real, class Index, int D, int U, int P>
STN_DEVICE void read_amounts(const View<Index, D>& upstream, int64_t item,
                             const PerAxis<Index, P>& place, int64_t channel, int count,
                             Real (&amount)[U][P]) {
  with_pixels<Real>(upstream.data, upstream.dtype, [&](auto data) {
    auto from = data + (item * upstream.batch_stride + channel * upstream.channel_stride);
    STN_UNROLL
    for (int u = 0; u < U; ++u, from = from + upstream.channel_stride) {
      STN_UNROLL
      for (int p = 0; p < P; ++p) {
        amount[u][p] = from.template read<Real>(place[p], u < count && place[p] >= 0).lane[0];
      }
    }
  });
}

// Whether pooled_scatter can do this call, and is worth its barriers.
bool pooling_pays(const Sampling& sampling, const Image& upstream, const Image& sums);

// Adds into `sums`, which is float32.
void pooled_scatter(const Sampling& sampling, const Image& upstream, const Image& sums,
                    const Launch& launch);

}  // namespace stnkit

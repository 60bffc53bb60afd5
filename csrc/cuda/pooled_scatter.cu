// The input's gradient, pooled per tile, for any coordinates and layout.
#include "cuda/pool.cuh"

namespace stnkit {
namespace {

template <int D>
struct Pooling : Scatter<float, D> {
  Target<D> target;
};

template <class Kernel, int D>
constexpr int kGeneralPoints = kTaps<Kernel, D> > 16 ? 1 : 2;

template <class Kernel, int D>
__global__ void __launch_bounds__(kBlock, kTaps<Kernel, D> > 16 ? 3 : 4)
    general_kernel(const __grid_constant__ Pooling<D> call) {
  constexpr int P = kGeneralPoints<Kernel, D>;
  const Tiling& tiling = call.tiling;
  auto next = tiling.first_pixel<int, D>();
  const Steps<int, D, P> at(tiling, next);
  const auto place =
      generate<P>([&](int p) { return at.live[p] ? call.upstream.offset(at.pixel[p]) : -1; });
  float amount[kRun][P];
  const auto read = [&](int done) {
    read_amounts(call.upstream, tiling.item(), place, tiling.first_channel() + done,
                 tiling.channels_in_group() - done, amount);
  };
  read(0);
  clear_pool(call.target.pool_size);

  auto locator = Locator<float, D>::of_block(call.points, tiling.item());
  assume_no_derivative(locator.geometry);
  const auto position = locator.positions(at.pixel);
  const auto window_at = [&](int p) {
    // Placing a large stencil again is cheaper than holding it in registers.
    const auto own = generate<D>(
        [&](int a) { return kTaps<Kernel, D> > 4 ? opaque(position[p][a]) : position[p][a]; });
    return Window(locator.geometry, Stencil<Kernel, float, D>(locator.geometry, own), at.live[p]);
  };
  const auto window = generate<P>(window_at);
  Starts<D> starts;
  STN_UNROLL
  for (int i = 0; i < P * D; ++i) {
    const int a = i % D, first = window[i / D].first[a];
    if (!window[i / D].touches) continue;
    starts.lowest[a] = min(starts.lowest[a], first),
    starts.highest[a] = max(starts.highest[a], first);
  }
  const auto place_all = [&](auto add) {
    STN_UNROLL
    for (int p = 0; p < P; ++p)
      add(p, kTaps<Kernel, D> > 4 ? window_at(p) : window[p], Constant<false>{});
  };
  pool_tile<Kernel>(call.target, starts, amount, tiling.channels_in_group(),
                    call.image(tiling.item()) + tiling.first_channel() * call.target.channel_stride,
                    false, place_all, read);
}

}  // namespace

bool pooling_pays(const Sampling& sampling, const Image& upstream, const Image& sums) {
  // Derivatives have weights beyond the pool's headroom.
  bool can =
      !sampling.wide && sampling.options.filter != Filter::nearest && !sampling.is_derivative();
  can &= upstream.pixels() >= kBlock && !(sums.is_channels_last() && sums.channels >= 16);
  // Pooling needs points that share their taps, and more of them to beat atomics on whole vectors.
  const double density = double(upstream.pixels()) / sums.pixels();
  const double least = has_channel_vectors(sums)                    ? 0.8
                       : sampling.rank == 1                         ? 1
                       : sampling.options.filter == Filter::bicubic ? 0.08
                       : sampling.rank == 2                         ? 0.2
                                                                    : 0.35;
  return can && density >= least && upstream.elements() * taps_of(sampling) >= 1 << 19;
}

void pooled_scatter(const Sampling& sampling, const Image& upstream, const Image& sums,
                    const Launch& launch) {
  visit_stencil(sampling, [&]<class Kernel, int D>(Kernel, Constant<D>) {
    if constexpr (Kernel::taps > 1) {
      constexpr int P = kGeneralPoints<Kernel, D>, width = D == 3 ? 16 : 32;
      const TilingWish wish{.patch_width = width,
                            .tile_width = width,
                            .steps = P,
                            .least_steps = P,
                            .group_channels = pooled_channels(upstream)};
      const auto target = Target<D>::of(sums, Kernel::taps, smaller<int64_t>(sums.channels, kRun));
      enqueue_tiled(general_kernel<Kernel, D>, launch,
                    {Scatter<float, D>::of(sampling, upstream, sums, wish), target},
                    target.shared_bytes());
    }
  });
}

}  // namespace stnkit

// What the general sampling kernels share. They take any options, strides and coordinates, and
// settle the dtype at run time, so that placing a stencil is compiled only once or twice.
#pragma once

#include "cuda/deal.cuh"
#include "cuda/points.cuh"
#include "cuda/tap_offsets.cuh"

namespace stnkit {

template <class Real, int D>
struct General : Deal {
  using Index = IntegerOf<Real>;

  Points<Real, D> points;
  View<Index, D> input, output;
  Fill fill;

  static General of(const Sampling& sampling, const Image& input, const Image& output,
                    const Deal& deal) {
    return {deal, Points<Real, D>::of(sampling, input, output), View<Index, D>::of(input),
            View<Index, D>::of(output), sampling.fill};
  }

  size_t shared_bytes() const { return matrices * sizeof(typename Locator<Real, D>::Matrices); }

  // Of a channel that counts from the block's first.
  STN_DEVICE Real fill_of(int in_block) const {
    const int64_t channel = tiling.first_channel() + in_block;
    if (sizeof(Real) == 8 && input.dtype == Dtype::float64)
      return static_cast<const double*>(fill.data)[channel * fill.stride];
    return static_cast<const float*>(fill.data)[channel * fill.stride];
  }
};

// Whether a kernel also comes without turns, which then holds one stencil and not two.
template <class Kernel, class Real, int D>
inline constexpr bool kHasLoneKernel = sizeof(Real) == 4 && kTaps<Kernel, D> <= 8;

// Calls visit(Kernel{}, Real{}, Constant<D>{}, Constant<kShares>{}).
template <class Visit>
void visit_general(const Sampling& sampling, bool shares, Visit&& visit) {
  visit_precision(sampling.wide, [&]<class Real>(Real real) {
    visit_stencil(sampling, [&]<class Kernel, int D>(Kernel kernel, Constant<D> rank) {
      if constexpr (kHasLoneKernel<Kernel, Real, D>) {
        if (!shares) return visit(kernel, real, rank, Constant<false>{});
      }
      visit(kernel, real, rank, Constant<true>{});
    });
  });
}

// Calls visit(T{}, Constant<W>{}) with the type of the input's elements and of a load.
template <bool kShares, bool kBytes, class Real, int D, class Visit>
STN_DEVICE void with_loads(const General<Real, D>& call, Visit&& visit) {
  const Dtype dtype = call.input.dtype;
  if constexpr (kBytes && sizeof(Real) == 4) {
    if (dtype == Dtype::uint8) return visit(uint8_t{}, Constant<1>{});
  }
  with_pixels<Real>(nullptr, dtype, [&]<class T>(Pixels<T>) {
    if constexpr (kShares && sizeof(Real) == 4 && D > 1) {
      if (call.width > 1) return visit(T{}, Constant<kVectorWidth<T>>{});
    }
    visit(T{}, Constant<1>{});
  });
}

// These kernels wait on memory, so a thread issues as many loads as its registers hold.
template <class Real, int W>
constexpr int loads_at_once(int taps) {
  const int words = taps * sizeof(Real) / 4;
  return W > 1 || words > 8 ? 1 : words > 4 ? 2 : words > 2 ? 3 : 4;
}

// The channels that fall to a thread, `width` at a time. The lanes of a point alternate.
template <bool kShares>
struct Share {
  int first, step, loads;  // counting from the block's first channel

  // Made afresh for each point, since what follows from it would crowd the registers.
  STN_DEVICE Share(const Deal& deal, unsigned width) {
    const int bits = kShares ? opaque(deal.lane_bits) : 0, lanes = 1 << bits;
    const int lane = threadIdx.x & lanes - 1;
    first = lane * width;
    step = lanes * width;
    loads = (deal.tiling.channels_in_group() / width - lane + lanes - 1) >> bits;
  }
};

template <class Kernel, class Real, int D>
struct Point {
  Stencil<Kernel, Real, D> stencil;
  // Offsets at the block's first channel: of the image, and of the pixel or -1 past the output's
  // end.
  int64_t input, sums, output;

  STN_DEVICE bool is_live() const { return output >= 0; }

  // Becomes that of another thread of the warp.
  template <bool kBackward>
  STN_DEVICE void take_from(int thread) {
    const auto fetch = [&](auto& value) { value = __shfl_sync(kWholeWarp, value, thread); };
    int undefined = 0;
    STN_UNROLL
    for (auto& taps : stencil.axis) {
      STN_UNROLL
      for (int k = 0; k < Kernel::taps; ++k) {
        fetch(taps.index[k]), fetch(taps.weight[k]);
        if (kBackward) fetch(taps.slope[k]);
        taps.inside[k] = taps.index[k] >= 0;
      }
      undefined |= taps.undefined;
      taps.undefined = false;
    }
    fetch(undefined), fetch(input), fetch(output);
    if (kBackward) fetch(sums);
    stencil.axis[0].undefined = undefined;
  }
};

template <class Kernel, class Real, int D>
class GeneralThread {
  using Index = IntegerOf<Real>;
  using Own = Point<Kernel, Real, D>;

  const General<Real, D>& call_;
  PerAxis<Index, D> pixel_;

  STN_DEVICE Locator<Real, D> find_pixel() {
    const Tiling& tiling = call_.tiling;
    int first = blockIdx.z, item = first, last = first;
    if (call_.end_to_end) {
      first = blockIdx.x * (kBlock >> tiling.lane_bits);
      item = first + (threadIdx.x >> tiling.lane_bits);
      int number = call_.per_item.peel(item);
      call_.per_item.peel(first);
      last = call_.items - 1;
      pixel_ = generate<D>(
          [&](int a) -> Index { return a < D - 1 ? call_.by_size[a].peel(number) : number; });
      if (item > last) pixel_[0] = tiling.size[0];
    } else {
      pixel_ = tiling.first_pixel<Index, D>();
    }
    exists = item <= last;
    item = min(item, last);

    extern __shared__ uint4 shared_matrices[];
    auto* matrices = reinterpret_cast<typename Locator<Real, D>::Matrices*>(shared_matrices);
    if (call_.matrices) {
      if (threadIdx.x < call_.matrices && first + threadIdx.x <= last) {
        matrices[threadIdx.x] =
            Locator<Real, D>::load_matrices(call_.points, tiling.first_item + first + threadIdx.x);
      }
      __syncthreads();
    }
    return {call_.points, tiling.first_item + item, matrices[item - first]};
  }

  STN_DEVICE int64_t start_of(const View<Index, D>& view, int64_t item) const {
    return item * view.batch_stride + call_.tiling.first_channel() * view.channel_stride;
  }

 public:
  bool exists;  // a thread past the batch's end has its last item, and no live points
  const Locator<Real, D> locator = find_pixel();

  STN_DEVICE explicit GeneralThread(const General<Real, D>& call) : call_(call) {}

  // Calls visit(pixel, point) for each point that this thread places, with its warp together.
  template <class Visit>
  STN_DEVICE void for_each_point(const View<Index, D>& sums, Visit&& visit) {
    using Placed = Stencil<Kernel, Real, D>;
    const Tiling& tiling = call_.tiling;
    const int64_t image = call_.points.image_of(locator.item);
    const int64_t starts[] = {start_of(call_.input, image), start_of(sums, image),
                              start_of(call_.output, locator.item)};
    _Pragma("unroll 1") for (int left = tiling.steps; left > 0; --left) {
      const bool is_live = tiling.holds(pixel_);
      if (!__any_sync(kWholeWarp, is_live)) return;
      const PerAxis<Index, D> pixel[] = {is_live ? pixel_ : PerAxis<Index, D>{}};
      const auto position = locator.positions(pixel)[0];
      const bool is_plain =
          __all_sync(kWholeWarp, !is_live || Placed::is_plain(locator.geometry, position));
      visit(pixel[0],
            Own{is_plain ? Placed(position) : Placed(locator.geometry, position), opaque(starts[0]),
                opaque(starts[1]), is_live ? starts[2] + call_.output.offset(pixel[0]) : -1});
      STN_UNROLL
      for (int a = 0; a < D; ++a) pixel_[a] += tiling.step[a];
    }
  }

  // Calls serve(point, turn) for each point whose channels this thread shares.
  template <bool kShares, bool kBackward, class Serve>
  STN_DEVICE void for_each_turn(const Own& own, Serve&& serve) const {
    if constexpr (kShares) {
      if (call_.prefetches && own.is_live()) prefetch_channels<kBackward>(own);
      _Pragma("unroll 1") for (int turn = 0; turn < 1 << call_.turn_bits; ++turn) {
        Own point = own;
        if (call_.turn_bits) {
          const int leader = threadIdx.x % kWarp >> call_.lane_bits << call_.lane_bits;
          point.template take_from<kBackward>(turn * kWarp + leader >> call_.turn_bits);
        }
        serve(point, turn);
      }
    } else {
      serve(own, 0);
    }
  }

  // Sums `value` over the lanes that serve a point in this turn, into `total` of those that placed
  // it.
  STN_DEVICE void hand_back(int turn, const PerAxis<Real, D>& value,
                            PerAxis<Real, D>& total) const {
    auto sum = value;
    _Pragma("unroll 1") for (int distance = 1; distance < 1 << call_.lane_bits; distance *= 2) {
      STN_UNROLL
      for (int a = 0; a < D; ++a) sum[a] += __shfl_xor_sync(kWholeWarp, sum[a], distance);
    }
    const int server = threadIdx.x % kWarp << call_.turn_bits;
    STN_UNROLL
    for (int a = 0; a < D; ++a) sum[a] = __shfl_sync(kWholeWarp, sum[a], server);
    if (server / kWarp == turn) total = sum;
  }

 private:
  // Starts fetching the block's channels of one tap. Neighbouring points fetch the others.
  template <bool kBackward>
  STN_DEVICE void prefetch_channels(const Own& own) const {
    constexpr int kLine = 128, kMostLines = 8;
    const Tiling& tiling = call_.tiling;
    const auto offsets = own.stencil.offsets(call_.input.stride);
    Index corner = 0;
    for (const auto& along : offsets.along) corner += along[0];
    const int bytes = call_.input.element_bytes, step = tiling.lanes * kLine;
    const char* input = static_cast<const char*>(call_.input.data) + (own.input + corner) * bytes;
    const char* output = static_cast<const char*>(call_.output.data) + own.output * bytes;
    const int end = min(min(tiling.channels_in_group(), 1 << 20) * bytes, kMostLines * step);
    _Pragma("unroll 1") for (int at = tiling.lane() * kLine; at < end; at += step) {
      if (call_.input.data && is_inside(corner)) prefetch(input + at);
      if (kBackward && call_.output.channel_stride == 1) prefetch(output + at);
    }
  }
};

}  // namespace stnkit

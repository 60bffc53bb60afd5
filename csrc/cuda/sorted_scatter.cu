// The input's gradient, as a gather over points that are sorted into cells.
//
// A thread owns one pixel and some channels, walks the cells whose windows cover that pixel, and
// writes its sums once. There are no atomics, no zero fill and no float copy of a half image, and
// sums follow the order of the cells' lists.
//
// The thread can also multiply each point's gradient by its own pixel of the input. Those products
// are all that the coordinates' gradient needs: see plan_slopes.
#include "cuda/bundles.cuh"
#include "cuda/collect.cuh"
#include "cuda/collect_together.cuh"
#include "cuda/deal.cuh"

namespace stnkit {
namespace {

using namespace sorted;

template <class Real>
struct Choice {
  using Kernel = void (*)(Collection<Real>);
  Kernel kernel, with_dots;  // the second is null if there is none
  int lanes, channels_each;
  int placing_lanes = lanes;  // those that the tiling gives a pixel
};

template <class T, class Real>
Choice<Real> choose_kernel(const Image& input, const Image& read, const Image& gradient) {
  const auto lanes_for = [&](int each, int most) {
    return smaller(most, 1 << bits_for(divide_up<int64_t>(read.channels, each)));
  };
  const auto alone = [&]<int W, int kEach, bool kFull>(Constant<W>, Constant<kEach>,
                                                       Constant<kFull>) {
    constexpr bool kDots = sizeof(Real) == 4 && kEach > 4;
    const auto kernel = collect<T, Real, W, kEach / W, kFull, kDots>;
    const int lanes = lanes_for(kEach, lanes_for_reading(read, gradient, W));
    return Choice<Real>{kernel, kDots ? kernel : nullptr, lanes, kEach};
  };
  const auto divides = [&](const Choice<Real>& choice) {
    return read.channels % (choice.lanes * choice.channels_each) == 0;
  };
  constexpr Constant<1> kScalar;
  constexpr Constant<true> kFull;
  constexpr Constant<false> kPartial;

  if constexpr (sizeof(Real) == 4) {
    constexpr int W = kVectorWidth<T>;
    if (has_channel_vectors(read) && read.channels > 4) {
      if (has_channel_vectors(gradient) && gradient.channels < kOffsetLimit<int>) {
        return {collect_together<T, false>,
                has_channel_vectors(input) ? collect_together<T, true> : nullptr,
                larger(lanes_for(kChannelsEach, kWarp), kFollowers), kChannelsEach, kFollowers};
      }
      // A planar gradient must be written by many pixels at once, which leaves few lanes to each.
      if (const auto choice = alone(Constant<W>{}, Constant<16>{}, kFull); divides(choice))
        return choice;
    }
  }
  if (const auto few = alone(kScalar, Constant<4>{}, kPartial); read.channels <= 4 * few.lanes)
    return few;
  if constexpr (sizeof(Real) == 8) {
    return alone(kScalar, Constant<8>{}, kPartial);
  } else {
    const auto many = alone(kScalar, Constant<32>{}, kFull);
    return divides(many) ? many : alone(kScalar, Constant<16>{}, kPartial);
  }
}

template <class T, class Real>
Work plan(Backward& backward, Launch& launch) {
  using V = View<IntegerOf<Real>, D>;
  const Sampling& sampling = backward.sampling;
  const Image upstream = backward.upstream, gradient = backward.grad_input;
  const Image read = plan_scattered_reads(sampling, upstream, upstream, launch.scratch);
  Collection<Real> call{.input = V::of(backward.input),
                        .upstream = V::of(read),
                        .gradient = V::of(gradient),
                        .slots = taps_of(sampling),
                        .channels = gradient.channels};
  const Work sort = plan_cells(sampling, read, gradient, call.cells, launch);
  for (int a = 0; a < sampling.rank; ++a)
    call.wraps[a] = sampling.options.padding[a] == Padding::circular;
  const int64_t points = call.cells.points, runs = points / kBundle;
  call.bundles = launch.scratch.take<Real>(runs * call.slots * upstream.channels);

  const Choice<Real> choice = choose_kernel<T, Real>(backward.input, read, gradient);
  const bool in_rows = gradient.channel_stride != 1 || choice.lanes == 1;
  const TilingWish wish{.lanes = choice.placing_lanes,
                        .patch_width = in_rows ? kWarp : 2,
                        .tile_width = in_rows ? kWarp : 8,
                        .group_channels = choice.lanes * choice.channels_each};
  call.lane_bits = bits_for(choice.lanes);
  call.tiling = Tiling::of(gradient, wish);
  // The products must be few beside the upstream gradient.
  const int64_t groups = call.tiling.groups;
  Work slopes;
  if (choice.with_dots && backward.grad_coordinates.present() && !sampling.fill.data &&
      has_slopes_kernel(call.slots) && 2 * call.slots * groups <= upstream.channels &&
      call.tiling.group_channels == wish.group_channels) {
    call.dots = launch.scratch.take<float>(groups * points * call.slots);
    slopes = plan_slopes(backward, call.dots, groups, launch);
    backward.grad_coordinates = {};
  }
  if (sampling.is_one_to_one(gradient, upstream)) {
    call.lookahead = Lookahead(gradient.batch * call.tiling.blocks_per_item(), 1 << 18);
    call.lookahead.add(read);
    if (slopes && reads_most_of(sampling, gradient, upstream)) call.lookahead.add(backward.input);
  }
  return [=, &launch] {
    copy_image(upstream, read, launch);
    sort();
    enqueue(sum_bundles<T, Real>, blocks_for(larger(runs, smaller(points, resident_threads()))),
            kBlock, launch, call);
    // A thread takes one share of the channels, and a launch has only so many groups.
    const int64_t most = 65535 * wish.group_channels;
    for (Collection<Real> part = call; part.first_channel < gradient.channels;
         part.first_channel += most) {
      Image channels = gradient;
      channels.channels = smaller(most, gradient.channels - part.first_channel);
      part.tiling = Tiling::of(channels, wish);
      enqueue_tiled(slopes ? choice.with_dots : choice.kernel, launch, part);
    }
    if (slopes) slopes();
  };
}

}  // namespace

Work plan_sorted_scatter(Backward& call, Launch& launch) {
  Work work;
  visit_types(call.grad_input.dtype,
              needs_wide_cells(call.sampling, call.upstream, call.grad_input),
              [&]<class T, class Real>(T, Real) {
                if constexpr (!std::is_same_v<T, uint8_t>) work = plan<T, Real>(call, launch);
              });
  return work;
}

}  // namespace stnkit

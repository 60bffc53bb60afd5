// Antialiased sampling, tiled as antialias.cuh describes. Each input pixel is read by about 2^D
// points, so L1's rate bounds it.
#include "antialias.h"
#include "cuda/antialias_reading.cuh"

namespace stnkit {
namespace {

constexpr int kSlab = 32;  // channels to a block

template <class Real>
struct Totals {
  Real of_channel[kGroup], weight, fill_weight;

  template <int kChannels>
  STN_DEVICE void add(Real tap, const Real (&values)[kChannels][kStrip], int column) {
    // A NaN beside the footprint must not leak into it.
    if (tap == 0) return;
    STN_UNROLL
    for (int c = 0; c < kChannels; ++c) of_channel[c] += tap * values[c][column];
  }
};

template <class Profile, class ForEachRow>
STN_DEVICE void add_separable(Profile profile, const TapBox<float, 2>& box,
                              const float (&along_x)[kStrip], ForEachRow for_each_row,
                              Totals<float>& totals) {
  const auto across =
      per_axis<kStrip>([&](int i) { return profile.value(box.to_filter[0][0] * along_x[i]); });
  const float of_row = across[0] + across[1] + across[2] + across[3];
  for_each_row([&](const auto& distance, const auto& values) {
    const float down = profile.value(box.to_filter[1][1] * distance[1]);
    totals.weight += down * of_row;
    STN_UNROLL
    for (int i = 0; i < kStrip; ++i) totals.add(down * across[i], values, i);
  });
}

// Every thread of the team gets the result.
template <class Profile, class Real, int D, class Reader>
STN_DEVICE Totals<Real> add_up(const BoxCall<Profile, Real, D>& call, const Reader& reader,
                               const TapBox<Real, D>& shared_box, const Planes<Real, D>& planes) {
  Totals<Real> totals{};
  const bool separable = reader.is_separable();
  reader.for_each_piece(planes, [&](const auto& along_x, auto reads_fill, auto for_each_row) {
    const TapBox<Real, D> box = shared_box;
    if constexpr (Reader::kClear) {
      if (separable) return add_separable(call.profile, box, along_x, for_each_row, totals);
    }
    Real of_column[kStrip] = {};
    for_each_row([&](const auto& distance, const auto& values) {
      STN_UNROLL
      for (int i = 0; i < kStrip; ++i) {
        const Real tap = call.weight(box, distance, along_x[i]);
        (Reader::kClear ? totals.weight : of_column[i]) += tap;
        totals.add(tap, values, i);
      }
    });
    STN_UNROLL
    for (int i = 0; i < (Reader::kClear ? 0 : kStrip); ++i) {
      totals.weight += of_column[i];
      if (reads_fill(i)) totals.fill_weight += of_column[i];
    }
  });
  auto& [sums, weight, fill_weight] = totals;
  reader.team.sum(weight, sums[0], sums[1], sums[2], sums[3]);
  if (!Reader::kClear && call.fill.data) reader.team.sum(fill_weight);
  return totals;
}

template <class Profile, class Real, int D>
__global__ void __launch_bounds__(kBlock, sizeof(Real) == 4 ? 3 : 1)
    filter(const __grid_constant__ BoxCall<Profile, Real, D> call) {
  using Index = IntegerOf<Real>;
  __shared__ union {
    TapBox<Real, D> box;
    Totals<Real> totals;
  } slots[kBlock];

  const OwnPoint<Index, D> own(call.tiles);
  const auto locator = Locator<Real, D>::of_block(call.points, own.item);
  auto point = locate(locator, call.tiles, own.pixel, call.profile.radius(), false).point;
  if (!own.exists) point.box.count = {};
  const Teams<Real, D> teams(call.points.geometry, call.image, point.box);
  const bool gives_nan = point.undefined && is_floating(call.image.dtype);
  const Index place = call.results.offset(own.pixel);

  const int64_t image = call.points.image_of(own.item), begin = int64_t(own.slab) * kSlab;
  _Pragma("unroll 1") for (int done = 0; done < kSlab && begin + done < call.channels;
                           done += kGroup) {
    const int64_t channel = begin + done;
    const auto planes = Planes<Real, D>::of(call.image, image, channel, call.channels);
    slots[threadIdx.x].box = point.box;
    const auto box_of = [&](int owner) -> const auto& { return slots[owner].box; };
    teams.for_each_point(box_of, [&](int owner, const auto& reader) {
      const Totals<Real> totals = add_up(call, reader, box_of(owner), planes);
      __syncwarp();
      if (reader.takes_part && reader.team.lane == 0) slots[owner].totals = totals;
    });
    const Totals<Real>& totals = slots[threadIdx.x].totals;
    _Pragma("unroll 1") for (int c = 0; c < planes.channels && own.exists; ++c) {
      Real value = call.fill_of(channel + c);
      if (gives_nan) {
        value = call.points.geometry.is_gradient ? 0 : NAN;
      } else if (point.box.count[0] > 0) {
        const Real filled = call.fill.data ? totals.fill_weight / totals.weight : 0;
        value = totals.of_channel[c] / totals.weight + weighted_fill(filled, value);
      }
      const auto& output = call.results;
      const int64_t at =
          own.item * output.batch_stride + (channel + c) * output.channel_stride + place;
      visit_element(output.dtype,
                    [&]<class T>(T) { static_cast<T*>(output.data)[at] = to_element<T>(value); });
    }
  }
}

}  // namespace

void antialias(const Sampling& sampling, const Image& input, const Image& output, Launch& launch) {
  visit_antialias(sampling, [&]<class Profile, class Real, int D>(Profile profile, Real,
                                                                  Constant<D>) {
    const auto call = BoxCall<Profile, Real, D>::of(profile, sampling, input, output);
    enqueue(filter<Profile, Real, D>, call.tiles.blocks(divide_up<int64_t>(output.channels, kSlab)),
            kBlock, launch, call);
  });
}

}  // namespace stnkit

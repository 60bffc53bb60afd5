// The gradient of antialiased sampling by the coordinates, tiled as antialias.cuh describes and
// bounded by arithmetic. The same walk leaves the Amounts that the input's gradient is made from.
#include "antialias.h"
#include "cuda/antialias_backward.cuh"
#include "cuda/antialias_reading.cuh"
#include "cuda/theta_sum.cuh"

namespace stnkit {
namespace {

template <class Profile, class Real, int D>
struct Survey : BoxCall<Profile, Real, D> {
  Amounts<Real> amounts;
  bool to_coordinates;
  ThetaSum<Real, D> theta;
  GridShares<Real, D>* shares;
};

// What a thread leaves for the team that takes its point.
template <class Real, int D>
struct Question {
  TapBox<Real, D> box;
  Real upstream[kGroup];
  Real fill;  // summed over those channels, times their upstream gradients
};

template <class Real, int D>
struct Answer {
  Real weight;  // of all the point's taps
  BoxGradient<Real, D> gradient;
};

// For one group of channels. Every thread of the team gets the result.
template <class Profile, class Real, int D, class Reader>
STN_DEVICE Answer<Real, D> differentiate(const Survey<Profile, Real, D>& call, const Reader& reader,
                                         const Question<Real, D>& question,
                                         const Planes<Real, D>& planes) {
  const Profile profile = call.profile;
  const auto upstream = per_axis<kGroup>([&](int c) { return question.upstream[c]; });
  const auto mix = [&]<int kChannels>(const Real(&values)[kChannels][kStrip], int i) {
    Real total = upstream[0] * values[0][i];
    STN_UNROLL
    for (int c = 1; c < kChannels; ++c) total += upstream[c] * values[c][i];
    return total;
  };
  const bool separable = reader.is_separable();
  MeanGradient<Real, D> mean{};
  reader.for_each_piece(planes, [&](const auto& along_x, auto reads_fill, auto for_each_row) {
    const TapBox<Real, D> box = question.box;
    if constexpr (Reader::kClear) {
      if (separable) {
        Real factor[kStrip], slope[kStrip];
        RowMoments<Real> ones{};
        STN_UNROLL
        for (int i = 0; i < kStrip; ++i) {
          const PerAxis<Real, 1> u{box.to_filter[0][0] * along_x[i]};
          factor[i] = profile.value(u[0]);
          slope[i] = MeanGradient<Real, 1>::reaches(profile, u) ? profile.slope(u[0]) : 0;
          ones.add(factor[i], slope[i], along_x[i], 1);
        }
        return for_each_row([&](const auto& distance, const auto& values) {
          RowMoments<Real> row{};
          STN_UNROLL
          for (int i = 0; i < kStrip; ++i) {
            row.add(factor[i], slope[i], along_x[i], along_x[i] == kNoTap ? 0 : mix(values, i));
          }
          mean.add_row(profile, box, distance, row, ones);
        });
      }
    }
    for_each_row([&](PerAxis<Real, D> distance, const auto& values) {
      STN_UNROLL
      for (int i = 0; i < kStrip; ++i) {
        distance[0] = along_x[i];
        const auto u = box.in_filter(distance);
        const bool reached = mean.reaches(profile, u);
        const Real value = reads_fill(i) ? question.fill : mix(values, i);
        mean.add(profile, u, distance, reached ? value : 0, reached);
      }
    });
  });
  reader.team.sum(mean.of_ones.total, mean.of_values.total);
  BoxGradient<Real, D> gradient = mean.result(question.box);
  [&]<int... K, int... I>(std::integer_sequence<int, K...>, std::integer_sequence<int, I...>) {
    reader.team.sum(gradient.by_position[K]..., gradient.by_to_filter[I / D][I % D]...);
  }(std::make_integer_sequence<int, D>{}, std::make_integer_sequence<int, D * D>{});
  return {mean.of_ones.total, gradient};
}

template <class Profile, class Real, int D, class Reader>
STN_DEVICE Real total_weight(const Survey<Profile, Real, D>& call, const Reader& reader,
                             const TapBox<Real, D>& box) {
  Real weight = 0;
  reader.for_each_piece({call.image, 0, 0}, [&](const auto& along_x, auto, auto for_each_row) {
    for_each_row([&](const auto& distance, const auto&) {
      STN_UNROLL
      for (int i = 0; i < kStrip; ++i) weight += call.weight(box, distance, along_x[i]);
    });
  });
  reader.team.sum(weight);
  return weight;
}

template <class Profile, class Real, int D>
__global__ void __launch_bounds__(kBlock, sizeof(Real) == 8 ? 1 : 2)
    survey(const __grid_constant__ Survey<Profile, Real, D> call) {
  using Index = IntegerOf<Real>;
  __shared__ union {
    Question<Real, D> question;
    Answer<Real, D> answer;
  } slots[kBlock];

  const OwnPoint<Index, D> own(call.tiles);
  const auto locator = Locator<Real, D>::of_block(call.points, own.item);
  const int radius = call.profile.radius();
  auto box = locate(locator, call.tiles, own.pixel, radius, true).point.box;
  if (!own.exists) box.count = {};
  const Teams<Real, D> teams(call.points.geometry, call.image, box);
  const bool has_taps = box.count[0] > 0;

  const int64_t image = call.points.image_of(own.item);
  Answer<Real, D> total{};
  _Pragma("unroll 1") for (int64_t channel = 0; channel < call.channels; channel += kGroup) {
    const auto planes = Planes<Real, D>::of(call.image, image, channel, call.channels);
    Question<Real, D> question{box};
    with_pixels<Real>(call.results.data, call.results.dtype, [&](auto data) {
      const auto& view = call.results;
      data = data + (own.item * view.batch_stride + channel * view.channel_stride);
      STN_UNROLL
      for (int c = 0; c < kGroup; ++c, data = data + view.channel_stride) {
        const bool wanted = has_taps && c < planes.channels;
        question.upstream[c] = data.template read<Real>(view.offset(own.pixel), wanted).lane[0];
      }
    });
    STN_UNROLL
    for (int c = 0; c < kGroup; ++c)
      question.fill += question.upstream[c] * call.fill_of(channel + c);

    if (call.to_coordinates || channel == 0) {
      slots[threadIdx.x].question = question;
      const auto box_of = [&](int owner) -> const auto& { return slots[owner].question.box; };
      teams.for_each_point(box_of, [&](int owner, const auto& reader) {
        const auto answer = call.to_coordinates
                                ? differentiate(call, reader, slots[owner].question, planes)
                                : Answer<Real, D>{total_weight(call, reader, box_of(owner))};
        __syncwarp();
        if (reader.takes_part && reader.team.lane == 0) slots[owner].answer = answer;
      });
      const Answer<Real, D>& part = slots[threadIdx.x].answer;
      total.weight = part.weight;
      STN_UNROLL
      for (int k = 0; k < D; ++k) {
        total.gradient.by_position[k] += part.gradient.by_position[k];
        STN_UNROLL
        for (int a = 0; a < D; ++a)
          total.gradient.by_to_filter[k][a] += part.gradient.by_to_filter[k][a];
      }
    }
    if (call.amounts.data && own.exists) {
      const Real scale = has_taps ? 1 / total.weight : 0;
      Pack<Real, kGroup> amount;
      STN_UNROLL
      for (int c = 0; c < kGroup; ++c) amount.lane[c] = question.upstream[c] * scale;
      call.amounts.of(own.item, channel / kGroup)[own.number(call.tiles)] = amount;
    }
  }
  if (!call.to_coordinates) return;

  // Finding the point again is cheaper than holding it in registers through the walk.
  OwnPoint<Index, D> again = own;
  if constexpr (sizeof(Index) == 4) {
    STN_UNROLL
    for (int a = 0; a < D; ++a) asm volatile("" : "+r"(again.pixel[a]));
  }
  const auto found = locate(locator, call.tiles, again.pixel, radius, true);
  const auto gradient = found.point.pull_back(total.gradient);
  if (call.points.from_matrix()) {
    MatrixGradient<Real, D> sum{};
    if (own.exists) {
      found.of_matrix.pull_back(locator.matrices.source.input_from_output, gradient, sum);
    }
    call.theta.add(own.item, blockIdx.x - own.item * call.tiles.per_item, sum);
  } else if (own.exists) {
    call.shares[own.item * call.amounts.points + own.number(call.tiles)] =
        found.of_grid.pull_back(call.points.geometry, gradient);
  }
}

template <class Real, int D>
struct Collection {
  const GridShares<Real, D>* shares;
  Image gradient;
};

template <class Real, int D>
__global__ void __launch_bounds__(kBlock)
    collect(const __grid_constant__ Collection<Real, D> call) {
  const Image& gradient = call.gradient;
  const int64_t point = thread_in_grid();
  if (point >= gradient.batch * gradient.pixels()) return;
  const auto total = collect_shares(call.shares, point, gradient.size);
  STN_UNROLL
  for (int a = 0; a < D; ++a) write_any(gradient.data, gradient.dtype, point * D + a, total[a]);
}

}  // namespace

void antialias_backward(const Sampling& sampling, const Image& input, const Image& upstream,
                        const Image& grad_input, const Coordinates& grad_coordinates,
                        Launch& launch) {
  visit_antialias(
      sampling, [&]<class Profile, class Real, int D>(Profile profile, Real, Constant<D>) {
        const Image& image = grad_coordinates.present() ? input : grad_input;
        Survey<Profile, Real, D> call{
            BoxCall<Profile, Real, D>::of(profile, sampling, image, upstream)};
        const int64_t points = upstream.batch * upstream.pixels();
        call.amounts = {nullptr, divide_up<int64_t>(upstream.channels, kGroup), upstream.pixels()};
        call.to_coordinates = grad_coordinates.present();
        Scratch& scratch = launch.scratch;
        if (grad_coordinates.grid.data) call.shares = scratch.take<GridShares<Real, D>>(points);
        if (grad_coordinates.theta.data) {
          call.theta = call.theta.of(grad_coordinates.theta, call.points.geometry, upstream.batch,
                                     call.tiles.per_item, scratch);
        }
        Work spread;
        if (grad_input.data) {
          call.amounts.data = scratch.take<Pack<Real, kGroup>>(points * call.amounts.groups);
          spread = plan_antialias_spread(sampling, upstream, call.amounts.data, grad_input, launch);
        }
        if (!scratch.enough()) return;

        enqueue(survey<Profile, Real, D>, call.tiles.blocks(), kBlock, launch, call);
        if (grad_coordinates.theta.data) call.theta.finish(upstream.batch, launch);
        if (grad_coordinates.grid.data) {
          enqueue(collect<Real, D>, blocks_for(points), kBlock, launch,
                  Collection<Real, D>{call.shares, grad_coordinates.grid});
        }
        if (spread) spread();
      });
}

}  // namespace stnkit

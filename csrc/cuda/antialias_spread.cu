// The input's gradient of antialiased sampling: a gather for affine maps that allow one, and
// atomic additions for every tap that it leaves. Theta is on the device, so the kernels choose.
#include "cuda/antialias_gather.cuh"
#include "cuda/clear.cuh"
#include "cuda/repeatable_sums.cuh"

namespace stnkit {
namespace {

enum class Pass { add_floats, measure, add_integers };

template <class Profile, class Real, int D>
struct Spread : InverseCall<Profile, Real, D> {
  bool folds;  // some padding sends taps from outside the image to pixels
  Pass pass;
  RepeatableSums<Real> repeatable;

  STN_DEVICE bool gathers(int64_t item) const { return this->maps && this->maps[item].usable; }
};

template <class Real>
__device__ __noinline__ void add_repeatably(const RepeatableSums<Real>& sums, Pass pass, int64_t at,
                                            Real amount, Real weight, Real most_weight) {
  if (amount == 0) return;
  pass == Pass::measure ? sums.measure(at, amount, most_weight) : sums.add(at, weight * amount);
}

// Adds one row of a strip, for a group of channels that starts at element `start`.
template <class Profile, class Real, int D>
STN_DEVICE void add_row(const Spread<Profile, Real, D>& call, const Strip<Real>& strip,
                        int64_t start, int channels, const Real (&weight)[kStrip],
                        const Pack<Real, kGroup>& amount, Real most_weight) {
  const StripImage<Real, D>& image = call.image;
  Real* const sums = static_cast<Real*>(image.data);
  const bool floats = call.pass == Pass::add_floats;
  Real four[4];
  if (floats && strip.is_vector) {
    if (weight[0] == 0 && weight[1] == 0 && weight[2] == 0 && weight[3] == 0) return;
    STN_UNROLL
    for (int c = 0; c < kGroup; ++c) {
      STN_UNROLL
      for (int i = 0; i < kStrip; ++i) four[i] = weighted_fill(weight[i], amount.lane[c]);
      if (c < channels)
        add_atomically(sums + (start + c * image.channel_stride + strip.offset[0]), four);
    }
    return;
  }
  Real pooled = 0;
  STN_UNROLL
  for (int i = 0; i < kStrip; ++i) {
    // Columns past a border all land on one pixel.
    pooled += weight[i];
    if (i + 1 < kStrip && strip.offset[(i + 1) % kStrip] == strip.offset[i]) continue;
    if (pooled != 0 && strip.offset[i] >= 0) {
      STN_UNROLL
      for (int c = 0; c < kGroup; ++c) four[c] = pooled * amount.lane[c];
      if (floats && image.channel_vectors) {
        add_atomically(sums + (start + strip.offset[i]), four);
      } else {
        STN_UNROLL
        for (int c = 0; c < kGroup; ++c) {
          const int64_t at = start + c * image.channel_stride + strip.offset[i];
          if (c >= channels) break;
          floats
              ? void(atomicAdd(sums + at, four[c]))
              : add_repeatably(call.repeatable, call.pass, at, amount.lane[c], pooled, most_weight);
        }
      }
    }
    pooled = 0;
  }
}

template <class Profile, class Real, int D>
__global__ void __launch_bounds__(kBlock)
    scatter(const __grid_constant__ Spread<Profile, Real, D> call) {
  using Index = IntegerOf<Real>;
  struct Task {
    TapBox<Real, D> box;
    Index number;
  };
  __shared__ Task tasks[kBlock];

  const Geometry<Real, D>& geometry = call.points.geometry;
  const OwnPoint<Index, D> own(call.tiles);
  const bool only_padded = call.gathers(own.item);
  if (only_padded && !call.folds) return;
  const auto locator = Locator<Real, D>::of_block(call.points, own.item);
  auto box = locate(locator, call.tiles, own.pixel, call.profile.radius(), false).point.box;
  bool inside = true;
  STN_UNROLL
  for (int a = 0; a < D; ++a) {
    inside &= box.first[a] >= 0 && box.first[a] + box.count[a] <= geometry.boundary[a].last + 1;
  }
  if (!own.exists || (only_padded && inside)) box.count = {};
  tasks[threadIdx.x] = {box, own.number(call.tiles)};
  const Team team = Team::for_columns(box.count[0]);

  const int64_t channel = int64_t(own.slab) * kGroup;
  const int channels = int(smaller<int64_t>(kGroup, call.channels - channel));
  const int64_t start = call.points.image_of(own.item) * call.image.batch_stride +
                        channel * call.image.channel_stride;
  team.for_each_point([&](int owner) {
    const BoxWalk<Real, D> walk{geometry, call.image, tasks[owner].box};
    // Padding can fold a whole box onto one pixel.
    Real most_weight = 1;
    STN_UNROLL
    for (int a = 0; a < D; ++a) most_weight *= call.folds ? walk.box.count[a] : 1;
    walk.for_each_strip(team, [&](const Strip<Real>& strip) {
      const auto amount = call.amounts.of(own.item, own.slab)[tasks[owner].number];
      walk.for_each_run([&](const Run<Real, D>& run) {
        if (run.offset < 0) return;
        Real weight[kStrip] = {};
        int left = run.count;
        run.for_each_row([&](Index row, const auto& distance) {
          STN_UNROLL
          for (int i = 0; i < kStrip; ++i) {
            const bool counts = !only_padded || run.padded || strip.padded[i];
            weight[i] += counts ? call.weight(walk.box, distance, strip.distance[i]) : 0;
          }
          // Rows past a border all land on one row.
          if (--left && run.step == 0) return;
          add_row(call, strip, start + row, channels, weight, amount, most_weight);
          STN_UNROLL
          for (Real& spent : weight) spent = 0;
        });
      });
    });
  });
}

// A sweep over every element of the gradient.
template <class Real>
struct Sweep {
  Real* sums;
  Image gradient;
  RepeatableSums<Real> repeatable;  // absent unless the result must be
  const bool* gathered;             // if present, set for each image that nothing is added to
  int64_t gathered_stride, per_image;
  Divisor blocks;  // to an image
};

constexpr int kSweepEach = 16;

// Clears the repeatable sums or, if kFinish, adds them in and rounds to the gradient's dtype.
template <class Real, bool kFinish>
__global__ void __launch_bounds__(kBlock) sweep(const __grid_constant__ Sweep<Real> call) {
  int image = blockIdx.x;
  const int64_t first = int64_t(call.blocks.peel(image)) * kBlock * kSweepEach + threadIdx.x;
  const bool adds =
      call.repeatable.limbs && !(call.gathered && call.gathered[image * call.gathered_stride]);
  if (!adds && (!kFinish || call.sums == call.gradient.data)) return;
  const int64_t end = smaller<int64_t>(first + kBlock * kSweepEach, call.per_image);
  _Pragma("unroll 4") for (int64_t i = first; i < end; i += kBlock) {
    const int64_t at = image * call.per_image + i;
    if constexpr (kFinish) {
      const Real total = call.sums[at] + (adds ? call.repeatable.total(at) : 0);
      with_pixels<Real>(call.gradient.data, call.gradient.dtype,
                        [&](auto data) { data.write(at, Sums<Real, 1>{total}); });
    } else {
      call.repeatable.clear(at);
    }
  }
}

template <class Profile, class Real, int D>
Work plan(Profile profile, const Sampling& sampling, const Image& upstream, void* amounts,
          const Image& gradient, Launch& launch) {
  Scratch& scratch = launch.scratch;
  Image sums = gradient;
  sums.dtype = sizeof(Real) == 8 ? Dtype::float64 : Dtype::float32;
  if (sums.dtype != gradient.dtype) sums.data = scratch.take<Real>(gradient.elements());

  Spread<Profile, Real, D> call{{BoxCall<Profile, Real, D>::of(profile, sampling, sums, upstream)}};
  const int64_t groups = divide_up<int64_t>(upstream.channels, kGroup);
  call.amounts = {static_cast<Pack<Real, kGroup>*>(amounts), groups, upstream.pixels()};
  call.groups = Divisor::of(checked_count(groups));
  int64_t gather_blocks = gradient.batch * groups;
  for (int a = 0; a < D; ++a) {
    const int64_t lengths[] = {(D > 1 ? kGatherStrips : kBlock) * kStrip,
                               kGatherRows * kGatherTurns, 1};
    call.blocks[a] = Divisor::of(checked_count(divide_up(gradient.size[a], lengths[a])));
    gather_blocks *= call.blocks[a].value;
    const Padding padding = sampling.options.padding[a];
    call.folds |= padding != Padding::zeros && padding != Padding::constant;
  }
  const Theta& theta = sampling.coordinates.theta;
  const bool one_each = sampling.is_one_to_one(gradient, upstream);
  if (theta.data && !theta.projective && one_each) {
    call.maps = scratch.take<InverseMap<Real, D>>(upstream.batch);
  }
  if (launch.deterministic) {
    const int64_t points = upstream.pixels() * (one_each ? 1 : upstream.batch);
    call.repeatable = call.repeatable.of(gradient.elements(), points, scratch);
  }

  Sweep<Real> all{static_cast<Real*>(sums.data), gradient, call.repeatable};
  if (call.maps && !call.folds) all.gathered = &call.maps->usable;
  all.gathered_stride = sizeof(InverseMap<Real, D>);
  all.per_image = gradient.channels * gradient.pixels();
  all.blocks = Divisor::of(checked_count(divide_up<int64_t>(all.per_image, kBlock * kSweepEach)));
  const unsigned sweep_blocks = checked_count(gradient.batch * all.blocks.value);

  return [=, &launch]() mutable {
    if (call.maps) {
      const InverseCall<Profile, Real, D>& inverse = call;
      enqueue(invert_maps<Profile, Real, D>, blocks_for(upstream.batch), kBlock, launch, inverse);
      enqueue(gather_gradient<Profile, Real, D>, checked_count(gather_blocks), kBlock, launch,
              inverse);
    } else {
      clear({sums.data, sums.elements() * int64_t(sizeof(Real))}, launch);
    }
    const auto run = [&](Pass pass) {
      call.pass = pass;
      enqueue(scatter<Profile, Real, D>, call.tiles.blocks(groups), kBlock, launch, call);
    };
    if (launch.deterministic) {
      enqueue(sweep<Real, false>, sweep_blocks, kBlock, launch, all);
      run(Pass::measure), run(Pass::add_integers);
    } else {
      run(Pass::add_floats);
    }
    if (launch.deterministic || sums.data != gradient.data) {
      enqueue(sweep<Real, true>, sweep_blocks, kBlock, launch, all);
    }
  };
}

}  // namespace

Work plan_antialias_spread(const Sampling& sampling, const Image& upstream, void* amounts,
                           const Image& gradient, Launch& launch) {
  Work work;
  visit_antialias(
      sampling, [&]<class Profile, class Real, int D>(Profile profile, Real, Constant<D>) {
        work = plan<Profile, Real, D>(profile, sampling, upstream, amounts, gradient, launch);
      });
  return work;
}

}  // namespace stnkit

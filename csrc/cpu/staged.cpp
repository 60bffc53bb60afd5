#include "cpu/staged.h"

namespace stnkit {
namespace {

constexpr int kFewestChannels = 8;
constexpr int64_t kSmallBlock = 64 << 10, kLargestBlock = 8 << 20;  // in elements
constexpr int64_t kPixelsPerTask = 1024;

// Wider blocks place each point fewer times, and are taken while they fit the second-level cache.
int64_t block_width(const Image& input) {
  int64_t width = larger(kLanes<Floats>, kFewestChannels);
  while (width < 64 && 2 * width * input.pixels() <= kSmallBlock) width *= 2;
  return input.channels < width + kFewestChannels ? round_up<int64_t>(input.channels, 4) : width;
}

Image block_of(const Image& input, Dtype dtype) {
  Image block = input;
  block.batch = 1;
  block.channels = block_width(input);
  return block.dense(nullptr, dtype, true);
}

}  // namespace

template <class Real>
bool Staged<Real>::pays(const Sampling& sampling, const Operands& operands) {
  const Image &input = operands.input, &points = operands.points;
  const bool has_kernel =
      sizeof(Scalar) == 8 ? input.dtype == Dtype::float64 : !is_label(input.dtype);
  double taps = double(points.batch) * points.pixels();
  visit_filter(sampling.options.filter,
               [&](auto kernel) { taps *= std::pow(kernel.taps, sampling.rank); });
  // One tap from a plane that is in the cache costs less than the two transpositions.
  if (sampling.options.filter == Filter::nearest && input.pixels() <= kPixelsPerTask) return false;
  return has_kernel && input.channel_stride > 1 && points.channel_stride > 1 &&
         input.channels >= kFewestChannels &&
         input.pixels() * block_width(input) <= kLargestBlock &&
         2 * taps >= double(input.batch) * input.pixels();
}

template <class Real>
Staged<Real>::Staged(const Sampling& sampling, const Operands& operands, bool differentiates,
                     Temporaries& temporaries)
    : sampling_(sampling),
      operands_(operands),
      block_(block_of(operands.input, kDtypeOf<Scalar>)),
      gather_(sampling, block_, operands.points, false),
      items_(sampling.index, operands.points.batch, temporaries),
      block_size_(round_up<int64_t>(block_.elements(), kLanes<Real>) + kLanes<Real>),
      groups_(gather_.tiling().patch(0, 0).template groups<Real>()) {
  const Image &input = operands.input, &points = operands.points;
  const double cycles =
      gather_.cycles_per_item() * points.batch * input.channels / block_.channels +
      input.elements();
  workers_ = workers_for(cycles);
  // An index may put most of the work on one image.
  const bool may_be_uneven =
      sampling.index.data &&
      workers_for(cycles / input.batch / divide_up(input.channels, block_.channels)) == workers_;
  teams_ = shares_evenly(input.batch, workers_) && !may_be_uneven ? workers_ : 1;
  blocks_ = temporaries.take<Scalar>(teams_ * block_size_);
  if (!differentiates) {
    const int64_t tables = teams_ * gather_.tiling().patches();
    // Placing the points anew for each narrow block would take a sixth of the time.
    const bool keeps_tables = items_.one_each() && input.channels > 2 * block_.channels &&
                              tables * sizeof(TapTable<Real>) <= points.elements() * sizeof(float);
    if (keeps_tables) tables_ = temporaries.take<TapTable<Real>>(tables);
    return;
  }
  const int64_t items = items_.one_each() ? teams_ : points.batch;
  sums_ = temporaries.take<Real>(items * gather_.tiling().patches() * sampling.rank * groups_);
}

template <class Real>
Real* Staged<Real>::sums_of(Team team, int64_t place, int64_t patch) const {
  const int64_t slot = items_.one_each() ? team.number : place;
  return sums_ + (slot * gather_.tiling().patches() + patch) * sampling_.rank * groups_;
}

// Calls run(team, image) for each image that is sampled.
template <class Real>
template <class Run>
void Staged<Real>::for_each_image(Run run) {
  items_.sort();
  for_each_task(teams_, operands_.input.batch, [&](int team, int64_t image) {
    if (items_.start(image) < items_.start(image + 1)) run(Team{team, workers_ / teams_}, image);
  });
}

// Calls run(place among the items, number of the patch, patch).
template <class Real>
template <class Run>
void Staged<Real>::for_each_patch(Team team, int64_t image, Run run) const {
  const int64_t patches = gather_.tiling().patches(), start = items_.start(image);
  for_each_task(team.workers, (items_.start(image + 1) - start) * patches, [&](int, int64_t task) {
    const int64_t place = start + task / patches, number = task % patches;
    run(place, number, gather_.tiling().patch(items_[place], number));
  });
}

// Calls run(operands, its first channel) with each block as the input.
template <class Real>
template <class Run>
void Staged<Real>::for_each_block(Team team, int64_t image, Run run) const {
  const int64_t channels = operands_.input.channels, pixels = block_.pixels();
  const Sheet buffer{blocks_ + team.number * block_size_, block_.dtype, block_.channels, 1};
  for (int64_t next = 0, count; next < channels; next += count) {
    // The last block must fill a short vector, and the one before leaves it enough.
    count = smaller(block_.channels, channels - next);
    if (const int64_t rest = channels - next - count; rest > 0 && rest < 4) count -= 4;
    Operands part = operands_.channels(next, count);
    for_each_task(team.workers, divide_up(pixels, kPixelsPerTask), [&](int, int64_t task) {
      const int64_t first = task * kPixelsPerTask;
      for_each_stretch(part.input, image, first, smaller(kPixelsPerTask, pixels - first),
                       [&](const Sheet& from, int64_t done, int64_t length) {
                         copy<Real>(from, buffer.at(first + done, 0), length, count);
                       });
    });
    part.input = block_;
    part.input.data = buffer.data;
    part.input.channels = count;
    run(part, next);
  }
}

template <class Real>
void Staged<Real>::sample() {
  const Sampler<Real>& sampler = gather_.sampler();
  for_each_image([&](Team team, int64_t image) {
    for_each_block(team, image, [&](const Operands& block, int64_t channel) {
      for_each_patch(team, image, [&](int64_t, int64_t number, const Patch& patch) {
        TapTable<Real> own;
        auto& table = tables_ ? tables_[team.number * gather_.tiling().patches() + number] : own;
        if (channel == 0 || !tables_) sampler.place(patch, table);
        AcrossChannels<Real>::gather_planes({patch, sampler.pattern(), table, block.input, 0},
                                            block.fill, block.points);
      });
    });
  });
}

template <class Real>
void Staged<Real>::differentiate(const Coordinates& gradient) {
  const int rank = sampling_.rank;
  for_each_image([&](Team team, int64_t image) {
    for_each_block(team, image, [&](const Operands& block, int64_t channel) {
      for_each_patch(team, image, [&](int64_t place, int64_t number, const Patch& patch) {
        PatchPoints<Real> by_position;
        gather_.differentiate(block, 0, patch, nullptr, by_position);
        Real* sums = sums_of(team, place, number);
        for (int a = 0; a < rank; ++a, sums += groups_) {
          for (int group = 0, groups = patch.groups<Real>(); group < groups; ++group) {
            sums[group] = by_position.along[a][group] + (channel == 0 ? Real{} : sums[group]);
          }
        }
      });
    });

    // theta's sum runs through an item's patches in order, on one thread.
    ThetaSum sum{};
    const Team pullers{team.number, gradient.theta.data ? 1 : team.workers};
    for_each_patch(pullers, image, [&](int64_t place, int64_t number, const Patch& patch) {
      PatchPoints<Real> by_position;
      for (int a = 0; a < rank; ++a) {
        std::copy_n(sums_of(team, place, number) + a * groups_, patch.groups<Real>(),
                    by_position.along[a]);
      }
      if (gradient.grid.data) return gather_.sampler().pull_back(patch, by_position, gradient.grid);
      if (number == 0) sum = {};
      gather_.sampler().pull_back(patch, by_position, sum);
      if (number + 1 == gather_.tiling().patches()) sum.write(rank, gradient.theta, patch.item);
    });
  });
}

template class Staged<Floats>;
template class Staged<Doubles>;

}  // namespace stnkit

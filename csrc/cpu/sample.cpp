// The samplers, and the gradient of their coordinates. Threads share out patches; each patch is
// placed once, and all channels are then run over its table.
#include "backend.h"
#include "cpu/sampler.h"
#include "cpu/scatter.h"
#include "cpu/walks.h"

namespace stnkit {
namespace {

template <class Real>
class Gather {
 public:
  // `points` is the output or its gradient.
  Gather(const Sampling& sampling, const Image& input, const Image& points)
      : sampling_(sampling),
        input_(input),
        points_(points),
        sampler_(sampling, input, points),
        across_channels_(AcrossChannels<Real>::suits(input)),
        tiling_(points, capacity(), sampling.options.source == Source::matrix) {}

  const Sampler<Real>& sampler() const { return sampler_; }
  const Tiling& tiling() const { return tiling_; }

  double cycles() const {
    return double(points_.batch) * points_.pixels() * sampler_.pattern().taps *
           (1 + 0.4 * points_.channels);
  }

  template <class Run>
  void for_each_patch(Run run) const {
    const int64_t patches = tiling_.patches();
    for_each_task(workers_for(cycles()), points_.batch * patches,
                  [&](int, int64_t task) { run(tiling_.patch(task / patches, task % patches)); });
  }

  void sample(const Patch& patch) const {
    PatchPoints<Real> position_px;
    TapTable<Real> table;
    const Walk<Real> walk = place(patch, position_px, table);
    if (is_label(input_.dtype)) {
      AcrossPoints<Real>::copy_labels(walk, sampling_.fill, points_);
    } else if (points_.channel_stride == 1 && goes_across_channels(walk)) {
      AcrossChannels<Real>::gather(walk, sampling_.fill, points_);
    } else {
      AcrossPoints<Real>::gather(walk, sampling_.fill, points_);
    }
  }

  void differentiate(const Patch& patch, PatchPoints<Real>& by_position) const {
    TapTable<Real> table;
    const Walk<Real> walk = place(patch, by_position, table);
    // The weights are not needed here, and their room is already in the cache.
    PerTap<Real>& by_tap = table.weight;
    if (goes_across_channels(walk)) {
      AcrossChannels<Real>::correlate(walk, points_, by_tap);
    } else {
      AcrossPoints<Real>::correlate(walk, points_, by_tap);
    }
    const bool reads_fill = sampling_.fill.data && !table.all_interior;
    if (reads_fill) correlate_fill(patch, table.fill_weight);
    sampler_.differentiate(by_position, patch.groups<Real>(), by_tap,
                           reads_fill ? table.fill_weight : nullptr);
  }

 private:
  int capacity() const {
    int capacity = points_for_taps(sampler_.pattern().taps);
    while (across_channels_ && capacity > 32 && capacity * input_.channels > kUpstreamBlock) {
      capacity /= 2;
    }
    return capacity;
  }

  bool goes_across_channels(const Walk<Real>& walk) const {
    return across_channels_ && AcrossChannels<Real>::is_safe(walk);
  }

  Walk<Real> place(const Patch& patch, PatchPoints<Real>& position_px,
                   TapTable<Real>& table) const {
    sampler_.locate(patch, position_px);
    sampler_.place(position_px, patch.groups<Real>(), table);
    return {patch, sampler_.pattern(), table, input_, sampling_.index[patch.item]};
  }

  void correlate_fill(const Patch& patch, Real* by_fill) const {
    const int groups = patch.groups<Real>();
    std::memset(by_fill, 0, groups * sizeof(Real));
    PatchPoints<Real> upstream;
    for (int64_t c = 0; c < points_.channels; ++c) {
      const auto fill = fill_of<ScalarOf<Real>>(sampling_.fill, points_.dtype, c);
      read_patch<Real>(points_, patch, c, 1, upstream.sheet());
      for (int group = 0; group < groups; ++group)
        by_fill[group] += fill * upstream.along[0][group];
    }
  }

  const Sampling& sampling_;
  const Image &input_, &points_;
  Sampler<Real> sampler_;
  bool across_channels_;
  Tiling tiling_;
};

template <class Real>
void backward(const Sampling& sampling, const Image& input, const Image& upstream,
              const Image& grad_input, const Coordinates& gradient, Temporaries& temporaries) {
  const auto scatter_if_asked = [&] {
    if (grad_input.data) scatter<Real>(sampling, upstream, grad_input, temporaries);
    return temporaries.enough();
  };
  if (!gradient.present()) return void(scatter_if_asked());

  const Gather<Real> gather(sampling, input, upstream);
  const auto pull_back = [&](const Patch& patch, auto& target) {
    PatchPoints<Real> by_position;
    gather.differentiate(patch, by_position);
    gather.sampler().pull_back(patch, by_position, target);
  };
  if (gradient.theta.data) {
    const ThetaReduction reduction(gather.tiling(), upstream.batch, gather.cycles(), temporaries);
    if (scatter_if_asked()) reduction.run(sampling.rank, gradient.theta, pull_back);
  } else if (scatter_if_asked()) {
    gather.for_each_patch([&](const Patch& patch) { pull_back(patch, gradient.grid); });
  }
}

}  // namespace

void sample(const Sampling& sampling, const Image& input, const Image& output, Launch&) {
  prefer_huge_pages(output);
  visit_vector(sampling.wide, [&]<class Real>(Real) {
    const Gather<Real> gather(sampling, input, output);
    gather.for_each_patch([&](const Patch& patch) { gather.sample(patch); });
  });
}

void sample_backward(const Sampling& sampling, const Image& input, const Image& upstream,
                     const Image& grad_input, const Coordinates& grad_coordinates, Launch& launch) {
  prefer_huge_pages(grad_input);
  prefer_huge_pages(grad_coordinates.grid);
  Temporaries temporaries(launch.scratch);
  visit_vector(sampling.wide, [&]<class Real>(Real) {
    backward<Real>(sampling, input, upstream, grad_input, grad_coordinates, temporaries);
  });
}

}  // namespace stnkit

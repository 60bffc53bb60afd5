#include "cpu/gather.h"

namespace stnkit {
namespace {

constexpr int kFewestPoints = 32;
constexpr double kCyclesToLocate = 3;

int capacity_for(int taps, int64_t buffered_channels) {
  int capacity = points_for_taps(taps);
  while (capacity > kFewestPoints && capacity * buffered_channels > kBlockElements) capacity /= 2;
  return capacity;
}

// A stack's images must be evenly spaced, and within the reach of one table's offsets.
template <class Real>
int64_t most_stacked(const Sampling& sampling, const Image& input) {
  if (sampling.index.data) return 1;
  return kOffsetLimit<IntegerOf<ScalarOf<Real>>> / (input.batch_stride + input.plane_extent());
}

bool only_copies(const Sampling& sampling, const Image& input) {
  if (is_label(input.dtype)) return true;
  const bool fills_vectors = input.channel_stride == 1 && input.channels >= 4;
  return sampling.options.filter == Filter::nearest && !sampling.is_derivative() && !fills_vectors;
}

template <class Real>
void correlate_fill(const Operands& operands, const Patch& patch, Real* by_fill) {
  const int groups = patch.groups<Real>();
  std::memset(by_fill, 0, groups * sizeof(Real));
  PatchPoints<Real> upstream;
  for (int64_t c = 0; c < operands.points.channels; ++c) {
    const auto fill = fill_of<ScalarOf<Real>>(operands.fill, operands.points.dtype, c);
    read_patch<Real>(operands.points, patch, c, 1, upstream.sheet());
    for (int group = 0; group < groups; ++group) by_fill[group] += fill * upstream.along[0][group];
  }
}

}  // namespace

Operands Operands::channels(int64_t first, int64_t count) const {
  Operands part = *this;
  for (Image* image : {&part.input, &part.points}) {
    image->data = advanced(image->data, image->dtype, first * image->channel_stride);
    image->channels = count;
  }
  const Dtype fill_dtype = input.dtype == Dtype::float64 ? Dtype::float64 : Dtype::float32;
  if (fill.data) part.fill.data = advanced(fill.data, fill_dtype, first * fill.stride);
  return part;
}

template <class Real>
Gather<Real>::Gather(const Sampling& sampling, const Image& input, const Image& points,
                     bool may_stack)
    : sampler_(sampling, input, points, !AcrossChannels<Real>::suits(input)),
      copies_(only_copies(sampling, input)),
      across_channels_(AcrossChannels<Real>::suits(input)),
      tiling_(points, capacity_for(sampler_.pattern().taps, across_channels_ ? input.channels : 1),
              kLanes<Real>, sampling.options.source == Source::matrix,
              may_stack ? most_stacked<Real>(sampling, input) : 1),
      cycles_per_item_(points.pixels() *
                       (kCyclesToLocate + sampler_.pattern().taps * (1 + 0.4 * input.channels))) {}

template <class Real>
Walk<Real> Gather<Real>::place(const Image& input, int64_t image, const Patch& patch,
                               Preload* preload, PatchPoints<Real>& position_px,
                               TapTable<Real>& table) const {
  sampler_.locate(patch, position_px);
  sampler_.place(position_px, patch.groups<Real>(), table);
  spread_over_images(patch, sampler_.pattern().taps, input.batch_stride, table);
  if (preload && !patch.stacked) preload->cover(patch.item, image, table.extent);
  return {patch, sampler_.pattern(), table, input, image};
}

template <class Real>
void Gather<Real>::sample(const Operands& operands, int64_t image, const Patch& patch,
                          Preload* preload) const {
  const auto& [input, output, fill] = operands;
  PatchPoints<Real> position_px;
  if (copies_) {
    Picks<Real> picks;
    sampler_.locate(patch, position_px);
    sampler_.pick(position_px, patch.groups<Real>(), picks);
    if (preload && !patch.stacked) preload->cover(patch.item, image, picks.extent);
    return copy_picks(patch, picks, input, image, fill, output);
  }
  TapTable<Real> table;
  Patch in_output = patch;
  if (patch.stacked) in_output.row_step = output.batch_stride / point_stride(output);
  const Walk<Real> walk = place(input, image, in_output, preload, position_px, table);
  if (across_channels_ && output.channel_stride == 1 && AcrossChannels<Real>::is_safe(walk)) {
    return AcrossChannels<Real>::gather(walk, fill, output);
  }
  AcrossPoints<Real>::gather(walk, fill, output);
}

template <class Real>
void Gather<Real>::differentiate(const Operands& operands, int64_t image, const Patch& patch,
                                 Preload* preload, PatchPoints<Real>& by_position) const {
  TapTable<Real> table;
  const Walk<Real> walk = place(operands.input, image, patch, preload, by_position, table);
  // The weights are not needed here, and their room is already in the cache.
  PerTap<Real>& by_tap = table.weight;
  Real* by_fill = operands.fill.data && !table.all_interior ? table.fill_weight : nullptr;
  if (across_channels_ && AcrossChannels<Real>::is_safe(walk)) {
    AcrossChannels<Real>::correlate(walk, operands.points, by_tap);
  } else {
    AcrossPoints<Real>::correlate(walk, operands.points, by_tap);
  }
  if (by_fill) correlate_fill(operands, patch, by_fill);
  sampler_.differentiate(by_position, patch.groups<Real>(), by_tap, by_fill);
}

template class Gather<Floats>;
template class Gather<Doubles>;

}  // namespace stnkit

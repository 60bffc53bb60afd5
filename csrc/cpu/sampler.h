// Everything about a sampling call that does not depend on the channel: where a patch's points
// fall, their stencils, and the way back from the taps to the coordinates.
#pragma once

#include <variant>

#include "cpu/picks.h"
#include "cpu/theta.h"

namespace stnkit {

template <class Real, int D>
struct Space {
  Geometry<ScalarOf<Real>, D> geometry;
  PixelCounter<Real, D> pixels;
};

template <class Real>
class Sampler {
 public:
  using Scalar = ScalarOf<Real>;

  // Offsets follow the strides of `image`. `points` is the output or its gradient.
  // If `may_slide`, linear stencils at the edges are moved onto the image, where their groups count
  // as interior: see TapTable::has_slid.
  Sampler(const Sampling& sampling, const Image& image, const Image& points, bool may_slide);

  const Sampling& sampling() const { return sampling_; }
  const TapPattern& pattern() const { return pattern_; }

  // The positions, in the input's pixels. Spare lanes get positions too, which mean nothing.
  void locate(const Patch& patch, PatchPoints<Real>& position_px) const;

  void place(const PatchPoints<Real>& position_px, int groups, TapTable<Real>& table) const;

  // Both steps, for a caller that has no use for the positions.
  void place(const Patch& patch, TapTable<Real>& table) const {
    PatchPoints<Real> position_px;
    locate(patch, position_px);
    place(position_px, patch.groups<Real>(), table);
  }

  // In place of a table, for `nearest` with no derivative.
  void pick(const PatchPoints<Real>& position_px, int groups, Picks<Real>& picks) const;

  // Replaces each position by its gradient. `by_tap` is the gradient of each tap's weight, and
  // `by_fill` that of the fill's weight, for each group, or null if that is zero. Not for
  // `nearest`, which has no slope.
  void differentiate(PatchPoints<Real>& position_px, int groups, const PerTap<Real>& by_tap,
                     const Real* by_fill) const;

  // These take a position's gradient back to its source, and use up `by_position`.
  void pull_back(const Patch& patch, PatchPoints<Real>& by_position, ThetaSum& sum) const;
  void pull_back(const Patch& patch, PatchPoints<Real>& by_position, const Image& grad_grid) const;

 private:
  using AnySpace = std::variant<Space<Real, 1>, Space<Real, 2>, Space<Real, 3>>;

  static AnySpace space_of(const Sampling& sampling, const Image& image, const Image& points);

  template <class Kernel, int D>
  auto placement(const Space<Real, D>& space) const;

  const Sampling& sampling_;
  AnySpace space_;
  TapPattern pattern_;
  PerAxis<IntegerOf<Scalar>, kMaxRank> stride_;
  Scalar undefined_fill_weight_;
  bool slides_;
};

}  // namespace stnkit

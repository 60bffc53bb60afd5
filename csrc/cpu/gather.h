// Samples one patch, or finds the gradient of its positions.
#pragma once

#include "cpu/preload.h"
#include "cpu/sampler.h"
#include "cpu/walks.h"

namespace stnkit {

// What a patch reads and writes. `points` is the output or its gradient.
struct Operands {
  Image input, points;
  Fill fill;

  // The same, for `count` channels from `first` on.
  Operands channels(int64_t first, int64_t count) const;
};

template <class Real>
class Gather {
 public:
  // Operands passed later must have these sizes and strides, and no more channels.
  Gather(const Sampling& sampling, const Image& input, const Image& points, bool may_stack);

  const Sampler<Real>& sampler() const { return sampler_; }
  const Tiling& tiling() const { return tiling_; }
  double cycles_per_item() const { return cycles_per_item_; }

  // `preload` may be null.
  void sample(const Operands& operands, int64_t image, const Patch& patch, Preload* preload) const;
  void differentiate(const Operands& operands, int64_t image, const Patch& patch, Preload* preload,
                     PatchPoints<Real>& by_position) const;

 private:
  Walk<Real> place(const Image& input, int64_t image, const Patch& patch, Preload* preload,
                   PatchPoints<Real>& position_px, TapTable<Real>& table) const;

  Sampler<Real> sampler_;
  bool copies_, across_channels_;
  Tiling tiling_;
  double cycles_per_item_;
};

}  // namespace stnkit

// Samples a planar image of many channels by way of a channels-last copy of a block of them, which
// stays in the cache. The input and the output then cross memory as a few long streams, and one
// load serves a whole vector of channels, wherever the points fall.
#pragma once

#include "cpu/gather.h"
#include "cpu/items_by_image.h"

namespace stnkit {

template <class Real>
class Staged {
  using Scalar = ScalarOf<Real>;

 public:
  static bool pays(const Sampling& sampling, const Operands& operands);

  Staged(const Sampling& sampling, const Operands& operands, bool differentiates,
         Temporaries& temporaries);

  void sample();
  void differentiate(const Coordinates& gradient);

 private:
  // The workers that share an image: all of them, or else one.
  struct Team {
    int number, workers;
  };

  template <class Run>
  void for_each_image(Run run);
  template <class Run>
  void for_each_patch(Team team, int64_t image, Run run) const;
  template <class Run>
  void for_each_block(Team team, int64_t image, Run run) const;
  Real* sums_of(Team team, int64_t place, int64_t patch) const;

  const Sampling& sampling_;
  const Operands& operands_;
  Image block_;  // with no data
  Gather<Real> gather_;
  ItemsByImage items_;
  int workers_, teams_;
  int64_t block_size_;
  Scalar* blocks_;
  TapTable<Real>* tables_ = nullptr;  // each team's, for all patches of an item
  int groups_;                        // in the largest patch
  Real* sums_ = nullptr;              // the positions' gradient, over the blocks so far
};

}  // namespace stnkit

// The banded product along planar rows that grow. A vector of outputs then finds each of its taps
// within one vector of inputs, so a load and a permutation replace two transpositions.
#pragma once

#include "cpu/mix.h"

namespace stnkit {

// Some outputs' bands, written out a vector at a time. Sums are in float, in the order of `mix`.
class PermutedBands {
 public:
  // Whether writing out the range's bands pays, for so many rows.
  static bool suits(const BandRange& range, int64_t rows);

  // Takes the range's outputs from `first` on. Returns where it stopped, or 0 if it cannot.
  int64_t take(const BandRange& range, int64_t first);

  // Makes those outputs along each of the sheets' rows.
  void mix(const Sheet& from, const Sheet& to, int64_t rows) const;

 private:
  static constexpr int kMostTaps = 192;

  struct Tap {
    IntegersOf<Floats> lane;  // of the load; negative for an output that lacks this tap
    Floats weight;
  };
  struct Outputs {
    int64_t first;
    int taps;
  };

  template <int Rows, class From, class To>
  void mix_rows(const From* from, int64_t from_row, To* to, int64_t to_row) const;

  Tap taps_[kMostTaps];
  int64_t loads_[kMostTaps];  // each tap's first column
  Outputs vectors_[kMostTaps];
  int count_;
};

}  // namespace stnkit

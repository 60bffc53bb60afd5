// Reading theta, and summing its gradient.
#pragma once

#include "cpu/memory.h"
#include "cpu/patches.h"
#include "cpu/threads.h"
#include "math/matrix.h"

namespace stnkit {

inline int64_t theta_offset(const Theta& theta, int64_t item, int row, int column) {
  return item * theta.batch_stride + row * theta.row_stride + column * theta.column_stride;
}

template <class Scalar>
STN_APART void read_theta(const Theta& theta, int64_t item, int rank,
                          Scalar (&entry)[kMaxRank + 1][kMaxRank + 1]) {
  visit_element<Scalar>(theta.dtype, [&]<class E>(E) {
    for (int row = 0; row < rank + theta.projective; ++row) {
      const E* from = static_cast<const E*>(theta.data) + theta_offset(theta, item, row, 0);
      for (int column = 0; column <= rank; ++column, from += theta.column_stride) {
        entry[row][column] = load<Scalar>(from);
      }
    }
  });
}

template <class Scalar, int D>
STN_INLINE Matrix<Scalar, D> load_theta(const Theta& theta, int64_t item) {
  Scalar entry[kMaxRank + 1][kMaxRank + 1];
  read_theta(theta, item, D, entry);
  return Matrix<Scalar, D>::load(theta.projective,
                                 [&](int row, int column) { return entry[row][column]; });
}

// A lane sums only its share of one patch. From there on the sum is in double.
struct ThetaSum {
  double entry[kMaxRank + 1][kMaxRank + 1];

  // factor(row, column) scales each entry.
  template <class Real, int D, class Factor>
  STN_INLINE void add(const MatrixGradient<Real, D>& lanes, Factor factor) {
    STN_UNROLL
    for (int row = 0; row <= D; ++row) {
      STN_UNROLL
      for (int column = 0; column <= D; ++column) {
        entry[row][column] += total_in_double(lanes.entry[row][column]) * factor(row, column);
      }
    }
  }

  void operator+=(const ThetaSum& other) {
    for (int row = 0; row <= kMaxRank; ++row) {
      for (int column = 0; column <= kMaxRank; ++column) {
        entry[row][column] += other.entry[row][column];
      }
    }
  }

  void write(int rank, const Theta& gradient, int64_t item) const {
    for (int row = 0; row < rank + gradient.projective; ++row) {
      for (int column = 0; column <= rank; ++column) {
        visit_element<double>(gradient.dtype, [&]<class E>(E) {
          store(static_cast<E*>(gradient.data) + theta_offset(gradient, item, row, column),
                entry[row][column]);
        });
      }
    }
  }

 private:
  template <class Real>
  static STN_INLINE double total_in_double(Real parts) {
    const auto sum = [](auto a, auto b) { return a + b; };
    if constexpr (std::is_same_v<Real, Doubles>) {
      return fold_lanes(parts, sum);
    } else {
      constexpr int kHalf = kLanes<Doubles>;
      const auto low = shuffle<kHalf>(parts, parts, [](int i) { return i; });
      const auto high = shuffle<kHalf>(parts, parts, [](int i) { return i + kHalf; });
      return fold_lanes(
          __builtin_convertvector(low, Doubles) + __builtin_convertvector(high, Doubles), sum);
    }
  }
};

// Sums add_patch(worker, patch, sum) over each item. Which patches share a partial sum depends on
// the shapes alone, so the result is the same on any number of threads.
class ThetaReduction {
 public:
  ThetaReduction(const Tiling& tiling, int64_t items, double cycles, Temporaries& temporaries)
      : tiling_(tiling), items_(items) {
    const double shares = clamp(cycles / items / kCyclesPerShare, 1.0, double(kMaxShares));
    patches_per_share_ = divide_up(tiling.patches(), int64_t(shares));
    shares_ = divide_up(tiling.patches(), patches_per_share_);
    if (shares_ > 1) partials_ = temporaries.take<ThetaSum>(items * shares_);
  }

  template <class AddPatch>
  void run(int workers, int rank, const Theta& gradient, AddPatch add_patch) const {
    for_each_task(workers, items_ * shares_, [&](int worker, int64_t task) {
      const int64_t item = task / shares_, begin = task % shares_ * patches_per_share_;
      const int64_t end = smaller(begin + patches_per_share_, tiling_.patches());
      ThetaSum sum{};
      for (int64_t number = begin; number < end; ++number) {
        add_patch(worker, tiling_.patch(item, number), sum);
      }
      shares_ > 1 ? void(partials_[task] = sum) : sum.write(rank, gradient, item);
    });
    if (shares_ == 1) return;
    for (int64_t item = 0; item < items_; ++item) {
      ThetaSum sum{};
      for (int64_t share = 0; share < shares_; ++share) sum += partials_[item * shares_ + share];
      sum.write(rank, gradient, item);
    }
  }

 private:
  static constexpr double kCyclesPerShare = 5e4;
  static constexpr int kMaxShares = 512;

  const Tiling& tiling_;
  int64_t items_, patches_per_share_, shares_;

  ThetaSum* partials_ = nullptr;
};

}  // namespace stnkit

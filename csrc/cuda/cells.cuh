// A call's points, grouped by cell: the pixel of the input at which a point's Window starts.
#pragma once

#include "cuda/backward.cuh"

namespace stnkit {

// A border or a collapsed transform can put most points in one cell. So an aligned run of this many
// entries that lies within one cell is a bundle, which a warp of its own sums beforehand.
inline constexpr int kBundle = 32;

// Points are numbered in x, y, z, item order, and so are cells.
template <class Real>
struct Cells {
  using Key = std::make_unsigned_t<IntegerOf<Real>>;
  struct alignas(2 * sizeof(Key)) Range {
    Key begin, end;

    STN_DEVICE bool is_empty() const { return begin == end; }
    STN_DEVICE bool starts_with_bundle() const {
      return end - begin >= kBundle && begin % kBundle == 0;
    }
  };
  struct alignas(2 * sizeof(Key)) Entry {
    Key point;
    Key amount;  // the offset of its first channel in the upstream gradient
  };

  int rank;
  int window;      // K
  Key points;      // in all
  Key count;       // of cells; as a key, it marks a point that touches no pixel
  Range* ranges;   // (cells): each cell's entries
  Entry* entries;  // (points)
  Key* bundled;    // (points / kBundle): one more than a bundle's cell, or 0 for a mixed run
  Real* weights;   // (points, rank, window): the weight of each pixel of a point's window

  // A slot is a pixel of a window: a place along each axis, x in the lowest bits.
  STN_DEVICE int place(int slot, int axis) const {
    return slot >> axis * (window / 2) & window - 1;
  }

  STN_DEVICE Real weight(Key point, int slot) const {
    const Real* own = weights + int64_t(point) * (rank * window);
    Real product = 1;
    STN_UNROLL
    for (int a = 0; a < kMaxRank; ++a) {
      if (a < rank) product *= __ldg(own + (a * window + place(slot, a)));
    }
    return product;
  }
};

static_assert(Nearest::taps == 1 && Linear::taps == 2 && Cubic::taps == 4,
              "slots take K / 2 bits an axis");

// Whether keys and offsets need 64 bits, and so Cells<double>.
bool needs_wide_cells(const Sampling& sampling, const Image& upstream, const Image& gradient);

// Lays `cells` out in scratch, and returns the work that fills them.
template <class Real>
Work plan_cells(const Sampling& sampling, const Image& upstream, const Image& gradient,
                Cells<Real>& cells, Launch& launch);

constexpr bool has_slopes_kernel(int slots) { return slots > 1 && slots <= 16; }

// The coordinates' gradient from `dots`, which is (groups, points, slots): over each group of
// channels, the upstream gradient of a point times the input at a slot of its window.
Work plan_slopes(const Backward& call, const float* dots, int64_t groups, Launch& launch);

}  // namespace stnkit

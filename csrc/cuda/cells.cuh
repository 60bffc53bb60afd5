// A call's points, grouped by cell: the pixel of the input at which a point's Window starts.
#pragma once

#include "cuda/backward.cuh"

namespace stnkit {

template <class Real>
struct Cells {
  using Key = std::make_unsigned_t<IntegerOf<Real>>;
  struct alignas(2 * sizeof(Key)) Range {
    Key begin, end;
  };

  int window;     // K
  Key points;     // in all
  Key count;      // of cells; as a key, it marks a point that touches no pixel
  Key* keys;      // (points): each point's cell, with those of one cell together
  Range* ranges;  // (cells): each cell's points
  Key* amounts;   // (points): the offset of a point's first channel in the upstream gradient
  Real* weights;  // (points, rank, window): the weight of each pixel of the window
};

// Whether keys and offsets need 64 bits, and so Cells<double>.
bool needs_wide_cells(const Sampling& sampling, const Image& upstream, const Image& gradient);

// Lays `cells` out in scratch, and returns the work that fills them.
template <class Real>
Work plan_cells(const Sampling& sampling, const Image& upstream, const Image& gradient,
                Cells<Real>& cells, Launch& launch);

}  // namespace stnkit

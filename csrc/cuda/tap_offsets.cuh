// The offsets of a stencil's taps, in the two forms that the kernels read with.
#pragma once

#include "cuda/elements.cuh"

namespace stnkit {

// A tap's part of its offset along one axis.
struct Leg {
  int offset;
  bool inside;
};

// Adds up a tap's legs, keeping the last one, along x, apart from the rest.
template <int kAxesLeft>
struct RowSum {
  int row;
  bool inside = true;

  STN_DEVICE auto operator+(Leg leg) const {
    if constexpr (kAxesLeft == 1) {
      return RowOffset{row, leg.offset, inside && leg.inside};
    } else {
      return RowSum<kAxesLeft - 1>{row + leg.offset, inside && leg.inside};
    }
  }
};

template <int D, int K>
struct Legs {
  Leg along[D][K];
};

// What Stencil::gather and Stencil::slopes take.
template <class Offsets, class Base>
struct ThreadTaps {
  Offsets offsets;
  Base base;
};

STN_DEVICE bool is_inside(RowOffset tap) { return tap.inside; }
template <class Index>
STN_DEVICE bool is_inside(Index tap) {
  return tap >= 0;
}

// For any stencil and strides: each tap has an offset of its own, counted from `first`.
template <class Kernel, class Real, int D, class Index>
STN_DEVICE auto taps_anywhere(const Stencil<Kernel, Real, D>& stencil, const Index (&stride)[D],
                              Index first) {
  return ThreadTaps<decltype(stencil.offsets(stride)), Index>{stencil.offsets(stride), first};
}

// For taps on consecutive pixels of contiguous rows: those of a row share one address.
template <class Kernel, int D>
STN_DEVICE auto taps_in_rows(const Stencil<Kernel, float, D>& stencil, const int (&stride)[D],
                             int first) {
  Legs<D, Kernel::taps> legs;
  STN_UNROLL
  for (int a = 0; a < D; ++a) {
    const int step = a ? stride[a] : 1;
    first += stencil.axis[a].first * step;
    STN_UNROLL
    for (int k = 0; k < Kernel::taps; ++k) legs.along[a][k] = {k * step, stencil.axis[a].inside[k]};
  }
  return ThreadTaps<decltype(legs), RowSum<D>>{legs, {first}};
}

}  // namespace stnkit

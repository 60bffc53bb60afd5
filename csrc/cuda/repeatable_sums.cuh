// Atomic sums whose result does not depend on the order of the additions.
//
// A first pass finds the largest exponent that reaches each element, and a second adds integers on
// that element's own scale. So a small sum beside a large one loses nothing.
#pragma once

#include "cuda/runtime.cuh"

namespace stnkit {

template <class Real>
struct RepeatableSums {
  static constexpr int kLimbs = sizeof(Real) / 4;
  static constexpr int kBias = 2048, kNotFinite = 2 * kBias, kPiecesBits = 21;

  int* exponent;              // plus kBias; zero where nothing has arrived
  unsigned long long* limbs;  // kLimbs to an element, the most significant first
  int bits;                   // that the first limb keeps of the largest amount

  // No element hears from more than `sources`, each of which adds up to 2^kPiecesBits times.
  static RepeatableSums of(int64_t elements, int64_t sources, Scratch& scratch) {
    return {scratch.take<int>(elements), scratch.take<unsigned long long>(elements * kLimbs),
            61 - bits_for(sources)};
  }

  STN_DEVICE void clear(int64_t at) const {
    exponent[at] = 0;
    for (int limb = 0; limb < kLimbs; ++limb) limbs[at * kLimbs + limb] = 0;
  }

  // A source will add at most `amount` times `factor` in all. Neither is zero.
  STN_DEVICE void measure(int64_t at, Real amount, Real factor) const {
    const int own = isfinite(amount) ? ilogb(amount) + ilogb(factor) + 1 + kBias : kNotFinite;
    if (exponent[at] < own) atomicMax(exponent + at, own);
  }

  STN_DEVICE void add(int64_t at, Real amount) const {
    unsigned long long* const to = limbs + at * kLimbs;
    if (exponent[at] == kNotFinite) {
      // One bit for each sign of infinity. NaN counts as both.
      if (!isfinite(amount)) atomicOr(to, !(amount < 0) + 2ull * !(amount > 0));
      return;
    }
    Real rest = scalbn(amount, bits + kBias - exponent[at]);
    for (int limb = 0; limb < kLimbs; ++limb) {
      const Real whole = rint(rest);
      atomicAdd(to + limb, static_cast<long long>(whole));
      rest = scalbn(rest - whole, bits - kPiecesBits);
    }
  }

  STN_DEVICE Real total(int64_t at) const {
    const unsigned long long* const from = limbs + at * kLimbs;
    if (exponent[at] == kNotFinite) return *from == 3 ? NAN : *from == 1 ? INFINITY : -INFINITY;
    Real sum = 0;
    for (int limb = kLimbs - 1; limb >= 0; --limb) {
      sum = scalbn(sum, kPiecesBits - bits) + Real(static_cast<long long>(from[limb]));
    }
    return scalbn(sum, exponent[at] - kBias - bits);
  }
};

}  // namespace stnkit

// Floats as integers, for sums in shared memory, which has no native float addition.
#pragma once

#include "cuda/runtime.cuh"

namespace stnkit {

struct FixedPoint {
  static constexpr int kBits = 30;               // which leaves one for a cubic's overshoot
  static constexpr float kLeastUnits = 0x1p12f;  // a smaller amount would lose too much

  float scale, unit;  // a power of two and its inverse, so that scaling is exact; or else zeros

  // For sums of magnitudes up to `bound`. If that is tiny or not finite, no amount is served.
  static STN_DEVICE FixedPoint under(float bound) {
    const int exponent = __float_as_int(bound) >> 23 & 255;
    if (exponent <= kBits + 1 || exponent == 255) return {};
    return {__int_as_float((253 + kBits - exponent) << 23),
            __int_as_float((exponent + 1 - kBits) << 23)};
  }

  STN_DEVICE bool serves(float amount) const { return fabsf(amount * scale) >= kLeastUnits; }
};

}  // namespace stnkit

// The few operations that let one formula serve a CUDA thread and a CPU vector alike.
//
// The maths is written over a type `Real` that is a scalar or a compiler vector of scalars. Both
// kinds already share arithmetic, comparisons and `mask ? a : b`; Lanes<Real> supplies the rest.
// The CPU back end specialises it for its vectors.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#ifdef __CUDACC__
#define STN_INLINE __host__ __device__ __forceinline__
#else
#define STN_INLINE inline __attribute__((always_inline))
#endif

#if defined(__CUDA_ARCH__)
#define STN_UNROLL _Pragma("unroll")
#elif defined(__CUDACC__)
#define STN_UNROLL
#else
#define STN_UNROLL _Pragma("GCC unroll 8")
#endif

namespace stnkit {

// float positions go with 32-bit offsets, and double positions with 64-bit ones.
template <class Scalar>
using IntegerOf = std::conditional_t<sizeof(Scalar) == 4, int32_t, int64_t>;

template <class Real>
struct Lanes {
  using Scalar = Real;
  using Integer = IntegerOf<Real>;
  using Mask = bool;

  static STN_INLINE Real floor(Real x) { return std::floor(x); }
  static STN_INLINE Real round_to_even(Real x) { return std::rint(x); }
  static STN_INLINE Real abs(Real x) { return std::fabs(x); }
  static STN_INLINE Integer to_integer(Real whole) { return Integer(whole); }
  static STN_INLINE bool all(Mask mask) { return mask; }
};

// `value` in every lane.
template <class T, class Scalar>
STN_INLINE T broadcast(Scalar value) {
  return value - T{};
}

template <class T>
STN_INLINE T smaller(T a, T b) {
  return b < a ? b : a;
}

template <class T>
STN_INLINE constexpr T larger(T a, T b) {
  return a < b ? b : a;
}

// NaN becomes `low`, so that the result is always safe to cast to an index.
template <class T, class Scalar>
STN_INLINE T clamp(T x, Scalar low, Scalar high) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_floating_point_v<T>) return fmin(fmax(x, low), high);  // half the steps
#endif
  return smaller(x > low ? x : broadcast<T>(low), broadcast<T>(high));
}

template <class T>
STN_INLINE constexpr T divide_up(T a, T b) {
  return (a + b - 1) / b;
}

// One value per spatial axis, in x, y, z order.
template <class T, int D>
struct PerAxis {
  T values[D];

  STN_INLINE T& operator[](int axis) { return values[axis]; }
  STN_INLINE const T& operator[](int axis) const { return values[axis]; }
};

}  // namespace stnkit

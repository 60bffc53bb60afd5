// Small tools that every kernel uses.
#pragma once

#include <stdexcept>
#include <utility>

#include "cuda/launch.cuh"

#define STN_DEVICE __device__ __forceinline__

namespace stnkit {

inline constexpr int kWarp = 32;
inline constexpr int kBlock = 256;
inline constexpr unsigned kWholeWarp = 0xffffffff;
inline constexpr int kVectorBytes = 16;

// The most blocks that a kernel asks a processor to hold. One of sm_75 has room for only four.
#if __CUDA_ARCH__ == 750
inline constexpr int kMostBlocksAtOnce = 4;
#else
inline constexpr int kMostBlocksAtOnce = 5;
#endif

inline unsigned checked_count(int64_t count) {
  if (count > INT32_MAX) throw std::invalid_argument("the tensor is too large for one launch");
  return unsigned(count);
}

inline unsigned blocks_for(int64_t threads) {
  return checked_count(divide_up<int64_t>(threads, kBlock));
}

STN_DEVICE int64_t thread_in_grid() { return int64_t(blockIdx.x) * blockDim.x + threadIdx.x; }

// About how many threads the current GPU runs at once.
inline int64_t resident_threads() { return attribute(cudaDevAttrMultiProcessorCount) * 1024; }

// The bits needed to number `count` things.
inline int bits_for(int64_t count) {
  int bits = 0;
  while ((int64_t(1) << bits) < count) ++bits;
  return bits;
}

// Division of numbers below 2^31 by a multiplication (Granlund and Montgomery, 1994).
struct Divisor {
  uint32_t value, multiplier, shift;

  static Divisor of(int64_t value) {
    const int shift = bits_for(value);
    const uint64_t multiplier = (((uint64_t(1) << shift) - value) << 32) / value + 1;
    return {uint32_t(value), uint32_t(multiplier), uint32_t(shift)};
  }

  // Returns n % value, and leaves the quotient in n.
  STN_DEVICE int peel(int& n) const {
    const int quotient = (__umulhi(n, multiplier) + n) >> shift, remainder = n - quotient * value;
    n = quotient;
    return remainder;
  }
};

STN_DEVICE int64_t peel(int64_t& n, int64_t divisor) {
  const int64_t quotient = n / divisor, remainder = n - quotient * divisor;
  n = quotient;
  return remainder;
}

// {make(0), ..., make(N - 1)}, for types with no default constructor.
template <int N, class Make>
STN_DEVICE auto generate(Make make) {
  return [&]<int... I>(std::integer_sequence<int, I...>) {
    return PerAxis<decltype(make(0)), N>{{make(I)...}};
  }(std::make_integer_sequence<int, N>{});
}

// The sum over each aligned group of `lanes` threads of a warp, in all of them.
template <class Real>
STN_DEVICE Real sum_over_lanes(Real value, int lanes = kWarp) {
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(kWholeWarp, value, distance);
  }
  return value;
}

STN_DEVICE int most_in_warp(int value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(kWholeWarp, value);
#else
  for (int distance = kWarp / 2; distance > 0; distance /= 2)
    value = max(value, __shfl_xor_sync(kWholeWarp, value, distance));
  return value;
#endif
}

STN_DEVICE int least_in_warp(int value) { return ~most_in_warp(~value); }

// Sums each of N values over the warp. At each step a lane gives away half of those that it holds,
// so that it is left with one sum. `which` gets its number, or one of N or more for none.
template <int kDistance = kWarp / 2, class Real, int N>
STN_DEVICE Real sum_apart(const PerAxis<Real, N>& values, int& which) {
  if constexpr (N == 1) {
    which = threadIdx.x % larger(2 * kDistance, 1) ? kWarp : 0;
    return sum_over_lanes(values[0], 2 * kDistance);
  } else {
    constexpr int kHalf = (N + 1) / 2;
    const bool upper = threadIdx.x & kDistance;
    const auto kept = generate<kHalf>([&](int i) {
      const Real low = values[i], high = i + kHalf < N ? values[(i + kHalf) % N] : 0;
      return (upper ? high : low) + __shfl_xor_sync(kWholeWarp, upper ? low : high, kDistance);
    });
    const Real sum = sum_apart<kDistance / 2>(kept, which);
    which = which >= kHalf ? kWarp : which + (upper ? kHalf : 0);
    return sum;
  }
}

// Sums each of `values` over the block, in a fixed order. Thread i < N gets the sum of values[i].
template <int N, class Real>
STN_DEVICE Real sum_over_block(const Real* values) {
  static_assert(N <= kWarp / 2);
  __shared__ Real of_warp[kBlock / kWarp][N];
  int which;
  const Real sum = sum_apart(generate<N>([&](int i) { return values[i]; }), which);
  if (which < N) of_warp[threadIdx.x / kWarp][which] = sum;
  __syncthreads();
  Real total = 0;
  if (threadIdx.x < N) {
    STN_UNROLL
    for (int warp = 0; warp < kBlock / kWarp; ++warp) {
      if (warp * kWarp < blockDim.x) total += of_warp[warp][threadIdx.x];
    }
  }
  return total;
}

// total += weight * value, but a weight of zero adds nothing even to a NaN. Written in C++, that
// becomes a branch round each run of these.
STN_DEVICE void add_unless_zero(float& total, float weight, float value) {
  asm("{ .reg .pred p; setp.neu.f32 p, %1, 0f00000000; @p fma.rn.f32 %0, %1, %2, %0; }"
      : "+f"(total)
      : "f"(weight), "f"(value));
}

// `value`, of which the compiler then knows nothing. What is made from it is made afresh, where the
// compiler would have held it in registers since an earlier time.
STN_DEVICE int opaque(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

STN_DEVICE int64_t opaque(int64_t value) {
  asm volatile("" : "+l"(value));
  return value;
}

STN_DEVICE float opaque(float value) { return __int_as_float(opaque(__float_as_int(value))); }

}  // namespace stnkit

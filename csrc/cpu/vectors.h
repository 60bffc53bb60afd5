// Compiler vectors as wide as the instruction set, and what the shared maths needs of them.
#pragma once

#include <cstring>
#include <utility>

#include "cpu/x86.h"
#include "math/lanes.h"

namespace stnkit {

template <class T, int N>
struct VectorOf {
  typedef T type __attribute__((vector_size(N * sizeof(T))));
};

template <class T, int N = kVectorBytes / sizeof(T)>
using Vector = typename VectorOf<T, N>::type;

using Floats = Vector<float>;
using Doubles = Vector<double>;

// The narrowest vector that every instruction set has.
template <class T>
using Short = Vector<T, 16 / sizeof(T)>;

template <class V>
concept IsVector = requires(V v) { (v + v)[0]; };

template <class V>
using ScalarOf = typename Lanes<V>::Scalar;

template <class V>
using IntegersOf = typename Lanes<V>::Integer;

template <class V>
inline constexpr int kLanes = sizeof(V) / sizeof(ScalarOf<V>);

template <class To, class From>
STN_INLINE To bits_as(From from) {
  return __builtin_bit_cast(To, from);
}

// Unlike memcpy, this keeps floats out of the integer registers.
template <class T>
struct __attribute__((packed, may_alias)) Unaligned {
  T value;
};

template <class T>
STN_INLINE T load_bits(const void* address) {
  return static_cast<const Unaligned<T>*>(address)->value;
}

template <class T>
STN_INLINE void store_bits(void* address, T value) {
  static_cast<Unaligned<T>*>(address)->value = value;
}

#define STN_LAMBDA __attribute__((always_inline))
#define STN_EACH_LANE _Pragma("GCC unroll 16")
// For a loop that needs every register to itself, or rare code that would crowd one.
#define STN_APART __attribute__((noinline))

// Hides how a pointer was computed. Left to itself, the optimiser keeps a pointer for each lane's
// address, and runs out of registers.
template <class T>
STN_INLINE T* in_register(T* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

// Asks for the cache line `distance` elements on, where there need be no memory at all.
template <class T>
STN_INLINE void fetch_early(const T* from, int64_t distance) {
  __builtin_prefetch(reinterpret_cast<const void*>(uintptr_t(from) + distance * sizeof(T)), 0, 2);
}

// The vector whose lane i is value_of(i).
template <class V, class ValueOf>
STN_INLINE V each_lane(ValueOf value_of) {
  return [&]<int... I>(std::integer_sequence<int, I...>) STN_LAMBDA {
    return V{ScalarOf<V>(value_of(I))...};
  }(std::make_integer_sequence<int, kLanes<V>>{});
}

template <class V>
STN_INLINE V lane_numbers() {
  return each_lane<V>([](int lane) { return lane; });
}

template <class SourceOf, class V, int... I>
STN_INLINE auto shuffle_lanes(V a, V b, std::integer_sequence<int, I...>) {
  return __builtin_shufflevector(a, b, SourceOf{}(I)...);
}

// N lanes, of which lane i is lane source_of(i) of a and b laid end to end.
template <int N, class V, class SourceOf>
STN_INLINE auto shuffle(V a, V b, SourceOf) {
  return shuffle_lanes<SourceOf>(a, b, std::make_integer_sequence<int, N>{});
}

// Whether `permute` is one instruction.
template <class V>
inline constexpr bool kPermutes = requires(IntegersOf<V> x) { x86::permute(x, x); };

// Lane i is x[lane[i]], where that is taken modulo the number of lanes.
template <class V>
STN_INLINE V permute(V x, IntegersOf<V> lane) {
  if constexpr (kPermutes<V>) {
    return bits_as<V>(x86::permute(bits_as<IntegersOf<V>>(x), lane));
  } else {
    return each_lane<V>([&](int i) STN_LAMBDA { return x[lane[i] & (kLanes<V> - 1)]; });
  }
}

template <IsVector Real>
struct Lanes<Real> {
  using Scalar = std::remove_cvref_t<decltype(Real{}[0])>;
  using Integer = Vector<IntegerOf<Scalar>, sizeof(Real) / sizeof(Scalar)>;
  using Mask = decltype(Real{} < Real{});

  static STN_INLINE Real abs(Real x) {
    return bits_as<Real>(bits_as<Integer>(x) & ~bits_as<Integer>(-Real{}));
  }

  static STN_INLINE Real round_to_even(Real x) {
    if constexpr (requires { x86::round_to_even(x); }) {
      return x86::round_to_even(x);
    } else {
      // Adding a number so large that it has no fraction makes the hardware round.
      const Real whole = broadcast<Real>(Scalar(sizeof(Scalar) == 4 ? 0x1p23 : 0x1p52));
      const Real shift = x < 0 ? -whole : whole;
      return abs(x) < whole ? (x + shift) - shift : x;
    }
  }

  static STN_INLINE Real floor(Real x) {
    if constexpr (requires { x86::floor(x); }) {
      return x86::floor(x);
    } else {
      const Real nearest = round_to_even(x);
      return nearest > x ? nearest - 1 : nearest;
    }
  }

  static STN_INLINE Integer to_integer(Real whole) {
    if constexpr (sizeof(Scalar) == 8) {
      // Few instruction sets convert these. Beside 1.5 * 2^52, the low bits are the integer.
      const Real shift = broadcast<Real>(0x1.8p52);
      return bits_as<Integer>(whole + shift) - bits_as<Integer>(shift);
    } else {
      return __builtin_convertvector(whole, Integer);
    }
  }

  static STN_INLINE bool all(Mask mask) {
    if constexpr (requires { x86::all(mask); }) {
      return x86::all(mask);
    } else {
      auto every = mask[0];
      for (unsigned lane = 1; lane < sizeof(Real) / sizeof(Scalar); ++lane) every &= mask[lane];
      return every;
    }
  }
};

// Combines the lanes by halves.
template <class V, class Combine>
STN_INLINE ScalarOf<V> fold_lanes(V x, Combine combine) {
  constexpr int kHalf = kLanes<V> / 2;
  if constexpr (kHalf == 1) {
    return combine(x[0], x[1]);
  } else {
    return fold_lanes(combine(shuffle<kHalf>(x, x, [](int i) { return i; }),
                              shuffle<kHalf>(x, x, [](int i) { return i + kHalf; })),
                      combine);
  }
}

// Lane i is the sum of the lanes of parts[i]. There is a part for each lane of Real.
template <class Real, class V>
STN_INLINE Real lane_sums(const V (&parts)[kLanes<Real>]) {
  constexpr int N = kLanes<V>, kPieces = kLanes<Real> / N;
  V sums[kLanes<Real>];
  for (int i = 0; i < kLanes<Real>; ++i) sums[i] = parts[i];
  STN_UNROLL
  for (int count = kLanes<Real> / 2; count >= kPieces; count /= 2) {
    STN_UNROLL
    for (int i = 0; i < count; ++i) {
      const V a = sums[2 * i], b = sums[2 * i + 1];
      sums[i] = shuffle<N>(a, b, [](int lane) { return 2 * lane; }) +
                shuffle<N>(a, b, [](int lane) { return 2 * lane + 1; });
    }
  }
  return each_lane<Real>([&](int lane) STN_LAMBDA { return sums[lane / N][lane % N]; });
}

template <class T>
constexpr T round_up(T count, T multiple) {
  return divide_up(count, multiple) * multiple;
}

// Covers [0, count) with blocks of `width`, calling visit(start). So that no block is short, the
// last overlaps the one before; a count below the width still gets one block, at 0.
template <class Visit>
STN_INLINE void for_each_block(int64_t count, int64_t width, Visit visit) {
  const int64_t last = larger<int64_t>(count - width, 0);
  for (int64_t start = 0; start < count; start += width) visit(smaller(start, last));
}

}  // namespace stnkit

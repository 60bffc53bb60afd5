// Loads and stores that convert between a tensor's dtype and the float or double of a sum.
#pragma once

#include <cstddef>

#include "cpu/vectors.h"
#include "dispatch.h"

namespace stnkit {

struct Half {
  uint16_t bits;
};
struct BFloat {
  uint16_t bits;
};

template <class Scalar>
inline constexpr Dtype kDtypeOf = sizeof(Scalar) == 8 ? Dtype::float64 : Dtype::float32;

// Calls visit with a value of the dtype's C++ type. float64 only comes with sums in double.
template <class Scalar, class Visit>
STN_INLINE void visit_element(Dtype dtype, Visit&& visit) {
  if (dtype == Dtype::float32) return visit(float{});
  if (dtype == Dtype::float16) return visit(Half{});
  if (dtype == Dtype::bfloat16) return visit(BFloat{});
  if (dtype == Dtype::uint8) return visit(uint8_t{});
  if constexpr (sizeof(Scalar) == 8) visit(double{});
}

// The same for kernels that sum in double only what is float64.
template <class Scalar, class Visit>
STN_INLINE void visit_own_element(Dtype dtype, Visit&& visit) {
  if constexpr (sizeof(Scalar) == 8) {
    visit(double{});
  } else {
    visit_element<float>(dtype, visit);
  }
}

// Calls visit with a vector of doubles or of floats.
template <class Visit>
void visit_vector(bool is_double, Visit&& visit) {
  is_double ? visit(Doubles{}) : visit(Floats{});
}

inline void* advanced(const void* data, Dtype dtype, int64_t elements) {
  return static_cast<std::byte*>(const_cast<void*>(data)) + elements * size_of(dtype);
}

// The first element of channel `c` of an item.
template <class E>
STN_INLINE E* plane_of(const Image& image, int64_t item, int64_t c) {
  return static_cast<E*>(image.data) + item * image.batch_stride + c * image.channel_stride;
}

// A channel's fill, as the type that it is summed in.
template <class Scalar>
STN_INLINE Scalar fill_of(const Fill& fill, Dtype image, int64_t channel) {
  if (!fill.data) return 0;
  if (image == Dtype::float64) return static_cast<const double*>(fill.data)[channel * fill.stride];
  return static_cast<const float*>(fill.data)[channel * fill.stride];
}

template <class V>
using WordsOf = Vector<uint32_t, kLanes<V>>;

// The bits of small elements, one to each 32-bit lane of a vector of floats V.
template <class V, class Bits>
STN_INLINE WordsOf<V> load_widened(const Bits* from) {
  if constexpr (IntegersOf<V> wide; requires { x86::widen(from, wide); }) {
    x86::widen(from, wide);
    return bits_as<WordsOf<V>>(wide);
  } else {
    return __builtin_convertvector(load_bits<Vector<Bits, kLanes<V>>>(from), WordsOf<V>);
  }
}

template <class Words, class Bits>
STN_INLINE void store_narrowed(Bits* to, Words words) {
  const auto wide = bits_as<IntegersOf<Words>>(words);
  if constexpr (requires { x86::narrow(wide, to); }) {
    x86::narrow(wide, to);
  } else {
    store_bits(to, __builtin_convertvector(words, Vector<Bits, kLanes<Words>>));
  }
}

template <class V>
inline constexpr bool kConvertsHalves = requires(V x, uint16_t* to) { x86::store_halves(x, to); };

// The floats whose bits, as elements of type E, are in the lanes of `words`.
template <class E, class V>
STN_INLINE V decode(WordsOf<V> words) {
  if constexpr (std::is_same_v<E, float>) {
    return bits_as<V>(words);
  } else if constexpr (std::is_same_v<E, BFloat>) {
    return bits_as<V>(words << 16);
  } else if constexpr (std::is_same_v<E, uint8_t>) {
    return __builtin_convertvector(bits_as<IntegersOf<V>>(words), V);
  } else if constexpr (kConvertsHalves<V>) {
    uint16_t halves[kLanes<V>];
    store_narrowed(halves, words);
    V x;
    x86::load_halves(static_cast<const uint16_t*>(halves), x);
    return x;
  } else {
    const auto size = bits_as<IntegersOf<V>>(words & 0x7fff);
    const auto normal = (size << 13) + (size >= 0x7c00 ? 224 << 23 : 112 << 23);
    const V x = size < 0x400 ? __builtin_convertvector(size, V) * 0x1p-24f : bits_as<V>(normal);
    return bits_as<V>(bits_as<WordsOf<V>>(x) | (words & 0x8000) << 16);
  }
}

// The inverse of decode. Every type rounds half to even, and uint8 saturates.
template <class E, class V>
STN_INLINE WordsOf<V> encode(V x) {
  using Words = WordsOf<V>;
  const Words words = bits_as<Words>(x);
  if constexpr (std::is_same_v<E, float>) {
    return words;
  } else if constexpr (std::is_same_v<E, BFloat>) {
    return x == x ? (words + 0x7fff + (words >> 16 & 1)) >> 16 : broadcast<Words>(0x7fc0u);
  } else if constexpr (std::is_same_v<E, uint8_t>) {
    // Past 2^23 a float has no fraction, and its low bits are the whole number.
    return bits_as<Words>(clamp(x, 0.f, 255.f) + 0x1p23f) & 0xff;
  } else if constexpr (kConvertsHalves<V>) {
    uint16_t halves[kLanes<V>];
    x86::store_halves(x, static_cast<uint16_t*>(halves));
    return load_widened<V>(static_cast<const uint16_t*>(halves));
  } else {
    const V size = Lanes<V>::abs(x);
    const Words subnormal = bits_as<Words>(size + 0.5f) & 0x7ff;
    const Words normal = (bits_as<Words>(size) - (112u << 23) + 0xfff + (words >> 13 & 1)) >> 13;
    const Words special = x == x ? broadcast<Words>(0x7c00u) : broadcast<Words>(0x7e00u);
    return (size < 0x1p-14f  ? subnormal
            : size < 0x1p16f ? normal
                             : special) |
           (words >> 16 & 0x8000);
  }
}

template <class E>
using BitsOf =
    std::conditional_t<sizeof(E) == 1, uint8_t,
                       std::conditional_t<sizeof(E) == 2, uint16_t,
                                          std::conditional_t<sizeof(E) == 4, uint32_t, uint64_t>>>;

// As many consecutive elements as V, a scalar or a vector, has lanes.
template <class V, class E>
STN_INLINE V load(const E* from) {
  if constexpr (std::is_same_v<E, ScalarOf<V>>) {
    return load_bits<V>(from);
  } else if constexpr (!IsVector<V> && std::is_arithmetic_v<E>) {
    return V(*from);
  } else if constexpr (!IsVector<V>) {
    return decode<E, Short<float>>(Short<uint32_t>{from->bits})[0];
  } else if constexpr (sizeof(ScalarOf<V>) == 8) {
    return each_lane<V>([&](int lane) STN_LAMBDA { return load<double>(from + lane); });
  } else if constexpr (std::is_same_v<E, Half> && kConvertsHalves<V>) {
    V x;
    x86::load_halves(&from->bits, x);
    return x;
  } else {
    return decode<E, V>(load_widened<V>(reinterpret_cast<const BitsOf<E>*>(from)));
  }
}

template <class V, class E>
STN_INLINE void store(E* to, V x) {
  if constexpr (std::is_same_v<E, ScalarOf<V>>) {
    store_bits(to, x);
  } else if constexpr (!IsVector<V> && std::is_floating_point_v<E>) {
    *to = E(x);
  } else if constexpr (!IsVector<V>) {
    // A double just off a tie must not become the tie on its way through float.
    if constexpr (sizeof(E) == 1 && sizeof(V) == 8) x = std::rint(x);
    store_bits(to, BitsOf<E>(encode<E>(Short<float>{float(x)})[0]));
  } else if constexpr (sizeof(ScalarOf<V>) == 8) {
    for (int lane = 0; lane < kLanes<V>; ++lane) store(to + lane, double(x[lane]));
  } else if constexpr (std::is_same_v<E, Half> && kConvertsHalves<V>) {
    x86::store_halves(x, &to->bits);
  } else if constexpr (requires { x86::store_bytes(x, to); }) {
    x86::store_bytes(x, to);
  } else {
    store_narrowed(reinterpret_cast<BitsOf<E>*>(to), encode<E>(x));
  }
}

// The first `count` of L elements, which must be fewer than L if `stride` is 1.
template <int L, class E>
STN_INLINE void copy_lanes(E* to, const E* elements, int count, int64_t stride) {
  if (stride != 1) {
    for (int lane = 0; lane < smaller(count, L); ++lane) to[lane * stride] = elements[lane];
    return;
  }
  int done = 0;
  STN_UNROLL
  for (int piece = L / 2; piece > 0; piece /= 2) {
    if (count & piece) std::memcpy(to + done, elements + done, piece * sizeof(E)), done += piece;
  }
}

template <class V, class E>
STN_APART void store_each(E* to, V x, int count, int64_t stride) {
  E elements[kLanes<V>];
  store(elements, x);
  copy_lanes<kLanes<V>>(to, elements, count, stride);
}

// The first `count` lanes, `stride` elements apart.
template <class V, class E>
STN_INLINE void store_some(E* to, V x, int count, int64_t stride = 1) {
  __builtin_expect(count >= kLanes<V> && stride == 1, true) ? store(to, x)
                                                            : store_each(to, x, count, stride);
}

}  // namespace stnkit

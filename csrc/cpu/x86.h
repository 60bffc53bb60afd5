// The x86 instructions that compilers do not reach from portable vector code. Each is an overload
// for exact vector types; callers test for it with `requires` and have a portable way without it.
#pragma once

#include <cstdint>

#include "math/lanes.h"

#ifdef __SSE2__
#include <immintrin.h>
#endif

namespace stnkit {

#if defined(__AVX512F__)
inline constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
inline constexpr int kVectorBytes = 32;
#else
inline constexpr int kVectorBytes = 16;
#endif

namespace x86 {

// These catch every call that has no exact overload, so that no vector is silently reinterpreted.
void floor(auto) = delete;
void round_to_even(auto) = delete;
void sqrt(auto) = delete;
void all(auto) = delete;
void widen(auto, auto&) = delete;
void narrow(auto, auto) = delete;
void store_bytes(auto, auto) = delete;
void load_halves(auto, auto&) = delete;
void store_halves(auto, auto) = delete;
void gather_or_zero(auto, auto) = delete;
void permute(auto, auto) = delete;

#ifdef __SSE2__
using Int4 = int32_t __attribute__((vector_size(16)));
using Float4 = float __attribute__((vector_size(16)));
using Double2 = double __attribute__((vector_size(16)));

// Lane by lane the compiler would test each root for errno.
STN_INLINE Float4 sqrt(Float4 x) { return _mm_sqrt_ps(x); }
STN_INLINE Double2 sqrt(Double2 x) { return _mm_sqrt_pd(x); }
STN_INLINE bool all(Int4 mask) { return _mm_movemask_ps(__m128(mask)) == 0xf; }

// Rounds half to even, and saturates. NaN converts to the lowest integer, and so gives zero.
STN_INLINE void store_bytes(Float4 x, uint8_t* to) {
  const __m128i whole = _mm_cvtps_epi32(_mm_min_ps(_mm_set1_ps(255), x));
  const __m128i words = _mm_packs_epi32(whole, whole);
  _mm_storeu_si32(to, _mm_packus_epi16(words, words));
}
#endif

#if defined(__SSE2__) && !defined(__AVX2__)
STN_INLINE void widen(const uint8_t* from, Int4& x) {
  const __m128i zero = _mm_setzero_si128();
  x = Int4(_mm_unpacklo_epi16(_mm_unpacklo_epi8(_mm_loadu_si32(from), zero), zero));
}
#endif

#ifdef __AVX2__
using Int8 = int32_t __attribute__((vector_size(32)));
using Long4 = int64_t __attribute__((vector_size(32)));
using Float8 = float __attribute__((vector_size(32)));
using Double4 = double __attribute__((vector_size(32)));

inline constexpr int kDown = _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC;
inline constexpr int kToEven = _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC;

STN_INLINE __m128i load_16_bytes(const void* from) {
  return _mm_loadu_si128(static_cast<const __m128i*>(from));
}
STN_INLINE void store_16_bytes(void* to, __m128i x) {
  _mm_storeu_si128(static_cast<__m128i*>(to), x);
}
STN_INLINE __m128i to_words(Int8 x) {
  return _mm_packus_epi32(_mm256_castsi256_si128(__m256i(x)),
                          _mm256_extracti128_si256(__m256i(x), 1));
}

STN_INLINE Float8 floor(Float8 x) { return _mm256_round_ps(x, kDown); }
STN_INLINE Double4 floor(Double4 x) { return _mm256_round_pd(x, kDown); }
STN_INLINE Float4 round_to_even(Float4 x) { return _mm_round_ps(x, kToEven); }
STN_INLINE Float8 round_to_even(Float8 x) { return _mm256_round_ps(x, kToEven); }
STN_INLINE Double4 round_to_even(Double4 x) { return _mm256_round_pd(x, kToEven); }
STN_INLINE Float8 sqrt(Float8 x) { return _mm256_sqrt_ps(x); }
STN_INLINE Double4 sqrt(Double4 x) { return _mm256_sqrt_pd(x); }
STN_INLINE bool all(Int8 mask) { return _mm256_movemask_ps(__m256(mask)) == 0xff; }
STN_INLINE bool all(Long4 mask) { return _mm256_movemask_pd(__m256d(mask)) == 0xf; }

STN_INLINE void widen(const uint8_t* from, Int4& x) {
  x = Int4(_mm_cvtepu8_epi32(_mm_loadu_si32(from)));
}
STN_INLINE void widen(const uint8_t* from, Int8& x) {
  x = Int8(_mm256_cvtepu8_epi32(_mm_loadu_si64(from)));
}
STN_INLINE void widen(const uint16_t* from, Int4& x) {
  x = Int4(_mm_cvtepu16_epi32(_mm_loadu_si64(from)));
}
STN_INLINE void widen(const uint16_t* from, Int8& x) {
  x = Int8(_mm256_cvtepu16_epi32(load_16_bytes(from)));
}
STN_INLINE void store_bytes(Float8 x, uint8_t* to) {
  const __m128i words = to_words(Int8(_mm256_cvtps_epi32(_mm256_min_ps(_mm256_set1_ps(255), x))));
  _mm_storeu_si64(to, _mm_packus_epi16(words, words));
}
// `narrow` takes values that are in range.
STN_INLINE void narrow(Int4 x, uint16_t* to) {
  _mm_storeu_si64(to, _mm_packus_epi32(__m128i(x), __m128i(x)));
}
STN_INLINE void narrow(Int8 x, uint16_t* to) { store_16_bytes(to, to_words(x)); }

STN_INLINE void load_halves(const uint16_t* from, Float4& x) {
  x = _mm_cvtph_ps(_mm_loadu_si64(from));
}
STN_INLINE void load_halves(const uint16_t* from, Float8& x) {
  x = _mm256_cvtph_ps(load_16_bytes(from));
}
STN_INLINE void store_halves(Float4 x, uint16_t* to) {
  _mm_storeu_si64(to, _mm_cvtps_ph(x, kToEven));
}
STN_INLINE void store_halves(Float8 x, uint16_t* to) {
  store_16_bytes(to, _mm256_cvtps_ph(x, kToEven));
}

// Lane i is x[lane[i]].
STN_INLINE Int8 permute(Int8 x, Int8 lane) {
  return Int8(_mm256_permutevar8x32_epi32(__m256i(x), __m256i(lane)));
}

// base[offset], or zero where the offset is negative.
STN_INLINE Float8 gather_or_zero(const float* base, Int8 offset) {
  return _mm256_mask_i32gather_ps(__m256{}, base, __m256i(offset), __m256(~offset), 4);
}
STN_INLINE Double4 gather_or_zero(const double* base, Long4 offset) {
  return _mm256_mask_i64gather_pd(__m256d{}, base, __m256i(offset), __m256d(~offset), 8);
}
#endif

#ifdef __AVX512F__
using Int16 = int32_t __attribute__((vector_size(64)));
using Long8 = int64_t __attribute__((vector_size(64)));
using Float16 = float __attribute__((vector_size(64)));
using Double8 = double __attribute__((vector_size(64)));

STN_INLINE __m256i load_32_bytes(const void* from) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(from));
}
STN_INLINE void store_32_bytes(void* to, __m256i x) {
  _mm256_storeu_si256(static_cast<__m256i*>(to), x);
}

STN_INLINE Float16 floor(Float16 x) { return _mm512_roundscale_ps(x, kDown); }
STN_INLINE Double8 floor(Double8 x) { return _mm512_roundscale_pd(x, kDown); }
STN_INLINE Float16 round_to_even(Float16 x) { return _mm512_roundscale_ps(x, kToEven); }
STN_INLINE Double8 round_to_even(Double8 x) { return _mm512_roundscale_pd(x, kToEven); }
STN_INLINE Float16 sqrt(Float16 x) { return _mm512_sqrt_ps(x); }
STN_INLINE Double8 sqrt(Double8 x) { return _mm512_sqrt_pd(x); }
STN_INLINE bool all(Int16 mask) { return _mm512_movepi32_mask(__m512i(mask)) == 0xffff; }
STN_INLINE bool all(Long8 mask) { return _mm512_movepi64_mask(__m512i(mask)) == 0xff; }

STN_INLINE void widen(const uint8_t* from, Int16& x) {
  x = Int16(_mm512_cvtepu8_epi32(load_16_bytes(from)));
}
STN_INLINE void widen(const uint16_t* from, Int16& x) {
  x = Int16(_mm512_cvtepu16_epi32(load_32_bytes(from)));
}
STN_INLINE void store_bytes(Float16 x, uint8_t* to) {
  const __m512 held = _mm512_min_ps(_mm512_max_ps(x, __m512{}), _mm512_set1_ps(255));
  store_16_bytes(to, _mm512_cvtepi32_epi8(_mm512_cvtps_epi32(held)));
}
STN_INLINE void narrow(Int16 x, uint16_t* to) {
  store_32_bytes(to, _mm512_cvtepi32_epi16(__m512i(x)));
}

STN_INLINE void load_halves(const uint16_t* from, Float16& x) {
  x = _mm512_cvtph_ps(load_32_bytes(from));
}
STN_INLINE void store_halves(Float16 x, uint16_t* to) {
  store_32_bytes(to, _mm512_cvtps_ph(x, kToEven));
}

STN_INLINE Int16 permute(Int16 x, Int16 lane) {
  return Int16(_mm512_permutexvar_epi32(__m512i(lane), __m512i(x)));
}

STN_INLINE Float16 gather_or_zero(const float* base, Int16 offset) {
  const __mmask16 inside = _mm512_movepi32_mask(__m512i(~offset));
  return _mm512_mask_i32gather_ps(__m512{}, inside, __m512i(offset), base, 4);
}
STN_INLINE Double8 gather_or_zero(const double* base, Long8 offset) {
  const __mmask8 inside = _mm512_movepi64_mask(__m512i(~offset));
  return _mm512_mask_i64gather_pd(__m512d{}, inside, __m512i(offset), base, 8);
}
#endif

}  // namespace x86
}  // namespace stnkit

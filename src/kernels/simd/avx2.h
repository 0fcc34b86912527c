#pragma once

#include <immintrin.h>

#include <cstdint>

namespace rushlight::kernels {
namespace {

using Vec = float __attribute__((vector_size(32)));
using IntVec = int32_t __attribute__((vector_size(32)));
using Sums = uint32_t __attribute__((vector_size(32)));
using Bytes = uint8_t __attribute__((vector_size(32)));

inline constexpr int kLanes = 8;
// 6 x 2 sums, two weights and one input take 15 of the 16 registers.
inline constexpr int kTileVectors = 2;
inline constexpr Multiplier kMultiplier = Multiplier::kBroadcast;
inline constexpr uint8_t kInputShift = 0;
inline constexpr bool kHasByteInstructions = true;

inline Vec splat(float x) { return _mm256_set1_ps(x); }
inline Vec fma(Vec a, Vec b, Vec c) { return _mm256_fmadd_ps(a, b, c); }
inline Vec at_least(Vec x, Vec low) { return _mm256_max_ps(low, x); }
inline Vec at_most(Vec x, Vec high) { return _mm256_min_ps(high, x); }
inline Vec sqrt(Vec x) { return _mm256_sqrt_ps(x); }

inline __m256i first_lanes(int count) {
  return reinterpret_cast<__m256i>(IntVec{0, 1, 2, 3, 4, 5, 6, 7} < count);
}
inline Vec load_first(const float* from, int count) { return _mm256_maskload_ps(from, first_lanes(count)); }
inline void store_first(float* to, Vec x, int count) { _mm256_maskstore_ps(to, first_lanes(count), x); }

inline IntVec load_bytes(const uint8_t* from) {
  return reinterpret_cast<IntVec>(_mm256_cvtepu8_epi32(_mm_loadu_si64(from)));
}

inline Sums load_words(const uint8_t* from) {
  return reinterpret_cast<Sums>(
      _mm256_cvtepu8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
}

inline Sums load_halves(const void* from) {
  return reinterpret_cast<Sums>(_mm256_cvtepu16_epi32(_mm_loadu_si128(static_cast<const __m128i*>(from))));
}

inline Vec load_float16(const void* from) {
  return _mm256_cvtph_ps(_mm_loadu_si128(static_cast<const __m128i*>(from)));
}

inline Bytes look_up_nibbles(Bytes table, Bytes index) {
  return reinterpret_cast<Bytes>(
      _mm256_shuffle_epi8(reinterpret_cast<__m256i>(table), reinterpret_cast<__m256i>(index)));
}

inline void keep_in_register([[maybe_unused]] Sums& x) {
#ifdef __AVX2__
  asm("" : "+v"(x));
#endif
}

inline IntVec round_to_integers(Vec x) { return reinterpret_cast<IntVec>(_mm256_cvtps_epi32(x)); }

inline void store_bytes(uint8_t* to, IntVec x) {
  const auto all = reinterpret_cast<__m256i>(x);
  const __m128i words = _mm_packs_epi32(_mm256_castsi256_si128(all), _mm256_extracti128_si256(all, 1));
  _mm_storeu_si64(to, _mm_packus_epi16(words, words));
}

inline Sums dot_pairs(Sums a, Sums b) {
  return reinterpret_cast<Sums>(
      _mm256_madd_epi16(reinterpret_cast<__m256i>(a), reinterpret_cast<__m256i>(b)));
}

#ifdef __AVXVNNI__
inline constexpr bool kQuadsAreExact = true;

inline Sums add_quads(Sums sums, Sums x, Sums weights) {
  return reinterpret_cast<Sums>(_mm256_dpbusd_avx_epi32(
      reinterpret_cast<__m256i>(sums), reinterpret_cast<__m256i>(x), reinterpret_cast<__m256i>(weights)));
}

inline Sums insert_bytes(Sums quads, int place, const uint8_t* from) {
  return quads | reinterpret_cast<Sums>(load_bytes(from)) << 8 * place;
}
#else
inline constexpr bool kQuadsAreExact = false;

inline Sums add_quads(Sums sums, Sums x, Sums weights) {
  const __m256i pairs =
      _mm256_maddubs_epi16(reinterpret_cast<__m256i>(x), reinterpret_cast<__m256i>(weights));
  return sums + reinterpret_cast<Sums>(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
}

inline Sums multiply_pairs(Sums x, Sums weights) {
  return reinterpret_cast<Sums>(
      _mm256_maddubs_epi16(reinterpret_cast<__m256i>(x), reinterpret_cast<__m256i>(weights)));
}

inline Sums add_small_quads(Sums sums, Sums x, Sums weights, Sums y, Sums more_weights) {
  const __m256i pairs = _mm256_add_epi16(
      _mm256_maddubs_epi16(reinterpret_cast<__m256i>(x), reinterpret_cast<__m256i>(weights)),
      _mm256_maddubs_epi16(reinterpret_cast<__m256i>(y), reinterpret_cast<__m256i>(more_weights)));
  return sums + reinterpret_cast<Sums>(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
}
#endif

inline Bytes shuffle_bytes(const uint8_t* sixteen, Bytes index) {
  const __m256i table =
      _mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(sixteen)));
  return reinterpret_cast<Bytes>(_mm256_shuffle_epi8(table, reinterpret_cast<__m256i>(index)));
}

}  // namespace
}  // namespace rushlight::kernels

#pragma once

#include <immintrin.h>

#include <cstdint>

namespace rushlight::kernels {
namespace {

using Vec = float __attribute__((vector_size(64)));
using IntVec = int32_t __attribute__((vector_size(64)));
using Sums = uint32_t __attribute__((vector_size(64)));
using Bytes = uint8_t __attribute__((vector_size(64)));

inline constexpr int kLanes = 16;
// 6 x 4 sums, four weights and one input take 29 of the 32 registers.
inline constexpr int kTileVectors = 4;
inline constexpr Multiplier kMultiplier = Multiplier::kBroadcast;
inline constexpr uint8_t kInputShift = 0;
inline constexpr bool kHasByteInstructions = true;

// The unmasked forms of these trip a false warning about undefined values in GCC 12.
inline constexpr __mmask16 kEveryLane = 0xffff;

inline Vec splat(float x) { return _mm512_set1_ps(x); }
inline Vec fma(Vec a, Vec b, Vec c) { return _mm512_fmadd_ps(a, b, c); }
inline Vec at_least(Vec x, Vec low) { return _mm512_maskz_max_ps(kEveryLane, low, x); }
inline Vec at_most(Vec x, Vec high) { return _mm512_maskz_min_ps(kEveryLane, high, x); }
inline Vec sqrt(Vec x) { return _mm512_maskz_sqrt_ps(kEveryLane, x); }
inline Vec times_power_of_two(Vec x, Vec n) { return _mm512_maskz_scalef_ps(kEveryLane, x, n); }

inline __mmask16 first_lanes(int count) { return static_cast<__mmask16>((1U << count) - 1); }
inline Vec load_first(const float* from, int count) {
  return _mm512_maskz_loadu_ps(first_lanes(count), from);
}
inline void store_first(float* to, Vec x, int count) { _mm512_mask_storeu_ps(to, first_lanes(count), x); }

#ifdef __AVX512VL__
inline IntVec load_first_bytes(const uint8_t* from, int count) {
  return reinterpret_cast<IntVec>(
      _mm512_maskz_cvtepu8_epi32(kEveryLane, _mm_maskz_loadu_epi8(first_lanes(count), from)));
}
inline void store_first_bytes(uint8_t* to, IntVec x, int count) {
  _mm_mask_storeu_epi8(to, first_lanes(count),
                       _mm512_maskz_cvtepi32_epi8(kEveryLane, reinterpret_cast<__m512i>(x)));
}
#endif

inline IntVec load_bytes(const uint8_t* from) {
  return reinterpret_cast<IntVec>(
      _mm512_maskz_cvtepu8_epi32(kEveryLane, _mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
}

inline Sums load_words(const uint8_t* from) {
  return reinterpret_cast<Sums>(
      _mm512_cvtepu8_epi16(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from))));
}

inline Sums load_halves(const void* from) {
  return reinterpret_cast<Sums>(
      _mm512_maskz_cvtepu16_epi32(kEveryLane, _mm256_loadu_si256(static_cast<const __m256i*>(from))));
}

inline Vec load_float16(const void* from) {
  return _mm512_maskz_cvtph_ps(kEveryLane, _mm256_loadu_si256(static_cast<const __m256i*>(from)));
}

inline Bytes look_up_nibbles(Bytes table, Bytes index) {
  return reinterpret_cast<Bytes>(
      _mm512_shuffle_epi8(reinterpret_cast<__m512i>(table), reinterpret_cast<__m512i>(index)));
}

inline void keep_in_register([[maybe_unused]] Sums& x) {
#ifdef __AVX512F__
  asm("" : "+v"(x));
#endif
}

inline IntVec round_to_integers(Vec x) {
  return reinterpret_cast<IntVec>(_mm512_maskz_cvtps_epi32(kEveryLane, x));
}

inline void store_bytes(uint8_t* to, IntVec x) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                   _mm512_maskz_cvtepi32_epi8(kEveryLane, reinterpret_cast<__m512i>(x)));
}

inline Sums dot_pairs(Sums a, Sums b) {
  return reinterpret_cast<Sums>(
      _mm512_madd_epi16(reinterpret_cast<__m512i>(a), reinterpret_cast<__m512i>(b)));
}

#ifdef __AVX512VNNI__
inline constexpr bool kQuadsAreExact = true;

inline Sums add_quads(Sums sums, Sums x, Sums weights) {
  return reinterpret_cast<Sums>(_mm512_dpbusd_epi32(
      reinterpret_cast<__m512i>(sums), reinterpret_cast<__m512i>(x), reinterpret_cast<__m512i>(weights)));
}

inline Sums insert_bytes(Sums quads, int place, const uint8_t* from) {
  constexpr Sums kLane = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const __m512i bytes =
      _mm512_maskz_broadcast_i32x4(kEveryLane, _mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
  return reinterpret_cast<Sums>(_mm512_mask_shuffle_epi8(reinterpret_cast<__m512i>(quads),
                                                         0x1111111111111111ULL << place, bytes,
                                                         reinterpret_cast<__m512i>(kLane * 0x01010101U)));
}
#else
inline constexpr bool kQuadsAreExact = false;

inline Sums add_quads(Sums sums, Sums x, Sums weights) {
  const __m512i pairs =
      _mm512_maddubs_epi16(reinterpret_cast<__m512i>(x), reinterpret_cast<__m512i>(weights));
  return sums + reinterpret_cast<Sums>(_mm512_madd_epi16(pairs, _mm512_set1_epi16(1)));
}

inline Sums multiply_pairs(Sums x, Sums weights) {
  return reinterpret_cast<Sums>(
      _mm512_maddubs_epi16(reinterpret_cast<__m512i>(x), reinterpret_cast<__m512i>(weights)));
}

inline Sums add_small_quads(Sums sums, Sums x, Sums weights, Sums y, Sums more_weights) {
  const __m512i pairs = _mm512_add_epi16(
      _mm512_maddubs_epi16(reinterpret_cast<__m512i>(x), reinterpret_cast<__m512i>(weights)),
      _mm512_maddubs_epi16(reinterpret_cast<__m512i>(y), reinterpret_cast<__m512i>(more_weights)));
  return sums + reinterpret_cast<Sums>(_mm512_madd_epi16(pairs, _mm512_set1_epi16(1)));
}
#endif

#ifdef __AVX512BF16__
inline Vec to_pairs(Vec first, Vec second) {
  return reinterpret_cast<Vec>(_mm512_cvtne2ps_pbh(second, first));
}

inline Vec add_pairs(Vec x, Vec weights, Vec sums) {
  return _mm512_dpbf16_ps(sums, reinterpret_cast<__m512bh>(x), reinterpret_cast<__m512bh>(weights));
}
#endif

/// The table is read as 128 pairs of bytes.
inline Bytes look_up_bytes(const uint8_t* table, Bytes index) {
  using Pairs = uint16_t __attribute__((vector_size(64)));
  const auto by_low_bytes = [table](Pairs x) {
    const auto in_half = [&](const uint8_t* half) {
      return reinterpret_cast<Pairs>(_mm512_permutex2var_epi16(
          _mm512_loadu_si512(half), reinterpret_cast<__m512i>(x >> 1), _mm512_loadu_si512(half + 64)));
    };
    const Pairs pairs = (x & 128) != 0 ? in_half(table + 128) : in_half(table);
    return (x & 1) != 0 ? pairs >> 8 : pairs & 255;
  };
  const auto x = reinterpret_cast<Pairs>(index);
  return reinterpret_cast<Bytes>(by_low_bytes(x) | by_low_bytes(x >> 8) << 8);
}

}  // namespace
}  // namespace rushlight::kernels

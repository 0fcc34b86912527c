#pragma once

// Stands in for the compiler's header, so that the AVX-512, VNNI and BF16 builds run on any x86.

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#include <cstring>

#include "base/half.h"

using __mmask16 = simde__mmask16;
using __m512bh = simde__m512bh;

#ifdef WITH_VNNI
#define __AVX512VNNI__
#define __AVXVNNI__
#endif
#ifdef WITH_BF16
#define __AVX512BF16__
#endif

// SIMDe 0.7 lacks the rest, or misnames it.

namespace {

template <class From, class To, int kLanes, class Result, class Argument>
Result convert_lanes(Argument x) {
  From from[kLanes];
  To to[kLanes];
  std::memcpy(from, &x, sizeof from);
  for (int i = 0; i < kLanes; ++i) to[i] = static_cast<To>(from[i]);
  Result result;
  std::memcpy(&result, to, sizeof result);
  return result;
}

inline void copy_lanes(void* to, const void* from, __mmask16 mask) {
  for (int i = 0; i < 16; ++i) {
    if (mask >> i & 1)
      std::memcpy(static_cast<float*>(to) + i, static_cast<const float*>(from) + i, sizeof(float));
  }
}

inline __m512 _mm512_maskz_loadu_ps(__mmask16 mask, const float* from) {
  __m512 x{};
  copy_lanes(&x, from, mask);
  return x;
}

inline void _mm512_mask_storeu_ps(float* to, __mmask16 mask, __m512 x) { copy_lanes(to, &x, mask); }

inline __m512i _mm512_maskz_cvtps_epi32(__mmask16 mask, __m512 x) {
  for (int i = 0; i < 16; ++i) x[i] = __builtin_rintf(x[i]);
  return _mm512_maskz_mov_epi32(mask, (convert_lanes<float, int32_t, 16, __m512i>(x)));
}

template <class Result, int kLanes, class Argument>
Result widen_halves(Argument x) {
  rushlight::Float16 halves[kLanes];
  std::memcpy(halves, &x, sizeof halves);
  Result floats;
  for (int i = 0; i < kLanes; ++i) floats[i] = halves[i].widen();
  return floats;
}

inline simde__m512bh _mm512_cvtne2ps_pbh(__m512 high, __m512 low) {
  rushlight::Bfloat16 numbers[32];
  for (int i = 0; i < 32; ++i) numbers[i] = rushlight::Bfloat16::from(i < 16 ? low[i] : high[i - 16]);
  simde__m512bh all;
  std::memcpy(&all, numbers, sizeof all);
  return all;
}

}  // namespace

#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16
#define _mm256_dpbusd_avx_epi32 _mm256_dpbusd_epi32
#define _mm512_cvtepu8_epi16 convert_lanes<uint8_t, uint16_t, 32, __m512i>
#define _mm512_maskz_cvtepi32_epi8(mask, x) \
  convert_lanes<int32_t, uint8_t, 16, __m128i>(_mm512_maskz_mov_epi32(mask, x))
#define _mm512_maskz_cvtepu8_epi32(mask, x) \
  _mm512_maskz_mov_epi32(mask, (convert_lanes<uint8_t, int32_t, 16, __m512i>(x)))
#define _mm512_maskz_sqrt_ps(mask, x) _mm512_maskz_mov_ps(mask, _mm512_sqrt_ps(x))
#define _mm512_maskz_cvtepu16_epi32(mask, x) \
  _mm512_maskz_mov_epi32(mask, (convert_lanes<uint16_t, int32_t, 16, __m512i>(x)))
#define _mm256_cvtph_ps widen_halves<__m256, 8>
#define _mm512_maskz_cvtph_ps(mask, x) _mm512_maskz_mov_ps(mask, (widen_halves<__m512, 16>(x)))

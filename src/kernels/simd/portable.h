#pragma once

// Four lanes in the compiler's own vector extensions: SSE2, NEON or scalar code, whatever the target has.

#include <cstdint>

// The compiler's default CPU may have these, as Apple's does. Their rows need other wrappers.
#undef __ARM_FEATURE_BF16_VECTOR_ARITHMETIC
#undef __ARM_FEATURE_FP16_VECTOR_ARITHMETIC
#undef __ARM_FEATURE_MATMUL_INT8
#undef __AVX512BF16__

#ifdef __ARM_FEATURE_DSP
#include "kernels/simd/cortex_m.h"
#endif

namespace rushlight::kernels {
namespace {

using Vec = float __attribute__((vector_size(16)));
using IntVec = int32_t __attribute__((vector_size(16)));
using Sums = uint32_t __attribute__((vector_size(16)));
using Bytes = uint8_t __attribute__((vector_size(16)));

inline constexpr int kLanes = 4;
#ifdef __ARM_FEATURE_DSP
// Helium has eight registers, and without it a vector is four scalars.
inline constexpr int kTileVectors = 1;
inline constexpr Multiplier kMultiplier = Multiplier::kByColumn;
#else
// 6 x 2 sums, two weights, one input and one product fill 16 registers.
inline constexpr int kTileVectors = 2;
inline constexpr Multiplier kMultiplier = Multiplier::kBroadcast;
inline constexpr uint8_t kInputShift = 0;
#endif
inline constexpr bool kHasByteInstructions = false;
inline constexpr bool kQuadsAreExact = false;

inline Vec splat(float x) { return Vec{x, x, x, x}; }
inline Vec fma(Vec a, Vec b, Vec c) { return a * b + c; }
inline Vec at_least(Vec x, Vec low) { return x < low ? low : x; }
inline Vec at_most(Vec x, Vec high) { return x > high ? high : x; }
inline Vec sqrt(Vec x) {
  return Vec{__builtin_sqrtf(x[0]), __builtin_sqrtf(x[1]), __builtin_sqrtf(x[2]), __builtin_sqrtf(x[3])};
}

inline Vec load_first(const float* from, int count) {
  Vec x{};
  for (int i = 0; i < kLanes; ++i) x[i] = i < count ? from[i] : 0;
  return x;
}

inline void store_first(float* to, Vec x, int count) {
  for (int i = 0; i < kLanes; ++i) {
    if (i < count) to[i] = x[i];
  }
}

inline IntVec load_bytes(const uint8_t* from) { return IntVec{from[0], from[1], from[2], from[3]}; }

inline Sums load_words(const uint8_t* from) {
  Sums words{};
  for (int i = 0; i < kLanes; ++i, from += 2) words[i] = from[0] | from[1] << 16;
  return words;
}

inline Sums load_halves(const void* from) {
  uint16_t halves[kLanes];
  __builtin_memcpy(halves, from, sizeof halves);
  return Sums{halves[0], halves[1], halves[2], halves[3]};
}

[[gnu::noinline]] inline Bytes look_up_nibbles(Bytes table, Bytes index) {
  for (int i = 0; i < 4 * kLanes; ++i) index[i] = table[index[i]];
  return index;
}

inline void keep_in_register(Sums& /*x*/) {}

inline IntVec round_to_integers(Vec x) { return __builtin_convertvector(x + 0x1.8p23f - 0x1.8p23f, IntVec); }

inline void store_bytes(uint8_t* to, IntVec x) {
  for (int i = 0; i < kLanes; ++i) to[i] = static_cast<uint8_t>(x[i]);
}

/// Each product of a byte by a signed byte fits in 16 bits.
inline Sums dot_pairs(Sums a, Sums b) {
  using Words = uint16_t __attribute__((vector_size(16)));
  const auto products = reinterpret_cast<Sums>(reinterpret_cast<Words>(a) * reinterpret_cast<Words>(b));
  return reinterpret_cast<Sums>((reinterpret_cast<IntVec>(products << 16) >> 16) +
                                (reinterpret_cast<IntVec>(products) >> 16));
}

}  // namespace
}  // namespace rushlight::kernels

#include "kernels/simd/widen_float16.h"

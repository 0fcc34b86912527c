#pragma once

// WebAssembly's vectors, with or without its relaxed instructions. Those are used only where every engine
// gives the same result, and for the multiply-add of floats.

#include <wasm_simd128.h>

#include <cstdint>

namespace rushlight::kernels {
namespace {

using Vec = float __attribute__((vector_size(16)));
using IntVec = v128_t;
using Sums = uint32_t __attribute__((vector_size(16)));
using Bytes = uint8_t __attribute__((vector_size(16)));

inline constexpr int kLanes = 4;
// Engines on x86 have 15 registers to give.
inline constexpr int kTileVectors = 2;
inline constexpr Multiplier kMultiplier = Multiplier::kBroadcast;
inline constexpr uint8_t kInputShift = 0;
inline constexpr bool kHasByteInstructions = true;
inline constexpr bool kQuadsAreExact = false;

// A cast between vectors of one size keeps their bits.
inline Vec splat(float x) { return Vec{x, x, x, x}; }
inline Vec at_least(Vec x, Vec low) { return Vec(wasm_f32x4_pmax(IntVec(x), IntVec(low))); }
inline Vec at_most(Vec x, Vec high) { return Vec(wasm_f32x4_pmin(IntVec(x), IntVec(high))); }
inline Vec sqrt(Vec x) { return Vec(wasm_f32x4_sqrt(IntVec(x))); }

inline Vec load_first(const float* from, int count) {
  return Vec{from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, count > 3 ? from[3] : 0};
}

inline void store_first(float* to, Vec x, int count) {
  to[0] = x[0];
  if (count > 1) to[1] = x[1];
  if (count > 2) to[2] = x[2];
  if (count > 3) to[3] = x[3];
}

inline IntVec load_bytes(const uint8_t* from) {
  return wasm_u32x4_extend_low_u16x8(wasm_u16x8_extend_low_u8x16(wasm_v128_load32_zero(from)));
}

inline void store_bytes(uint8_t* to, IntVec x) {
  const IntVec words = wasm_i16x8_narrow_i32x4(x, x);
  wasm_v128_store32_lane(to, wasm_u8x16_narrow_i16x8(words, words), 0);
}

inline Sums load_words(const uint8_t* from) { return Sums(wasm_u16x8_load8x8(from)); }
inline Sums load_halves(const void* from) { return Sums(wasm_u32x4_load16x4(from)); }

/// Engines keep the order of a module's instructions. Left alone, Clang puts so many loads first that the
/// sums spill.
template <class V>
inline V in_order(V x) {
  asm volatile("" : "+r"(x));
  return x;
}

inline void keep_in_register(Sums& x) { x = in_order(x); }

inline IntVec round_to_integers(Vec x) { return IntVec(x + 0x1.8p23f) - IntVec(splat(0x1.8p23f)); }

inline Sums dot_pairs(Sums a, Sums b) { return Sums(wasm_i32x4_dot_i16x8(IntVec(a), IntVec(b))); }

#ifdef __wasm_relaxed_simd__
inline Vec fma(Vec a, Vec b, Vec c) {
  return in_order(Vec(wasm_f32x4_relaxed_madd(IntVec(a), IntVec(b), IntVec(c))));
}

inline Bytes look_up_nibbles(Bytes table, Bytes index) {
  return Bytes(wasm_i8x16_relaxed_swizzle(IntVec(table), IntVec(index)));
}

inline Sums multiply_pairs(Sums x, Sums weights) {
  return Sums(wasm_i16x8_relaxed_dot_i8x16_i7x16(IntVec(weights), IntVec(x)));
}
#else
inline Vec fma(Vec a, Vec b, Vec c) { return in_order(a * b + c); }

inline Bytes look_up_nibbles(Bytes table, Bytes index) {
  return Bytes(wasm_i8x16_swizzle(IntVec(table), IntVec(index)));
}

inline Sums multiply_pairs(Sums x, Sums weights) {
  const IntVec even =
      wasm_i16x8_mul(IntVec(x & 0x00ff00ff), wasm_i16x8_shr(wasm_i16x8_shl(IntVec(weights), 8), 8));
  return Sums(
      wasm_i16x8_add(even, wasm_i16x8_mul(wasm_u16x8_shr(IntVec(x), 8), wasm_i16x8_shr(IntVec(weights), 8))));
}
#endif

inline Sums add_small_quads(Sums sums, Sums x, Sums weights, Sums y, Sums more_weights) {
  const IntVec pairs =
      wasm_i16x8_add(IntVec(multiply_pairs(x, weights)), IntVec(multiply_pairs(y, more_weights)));
  return sums + Sums(wasm_i32x4_extadd_pairwise_i16x8(pairs));
}

inline Bytes shuffle_bytes(const uint8_t* sixteen, Bytes index) {
  return Bytes(wasm_i8x16_swizzle(wasm_v128_load(sixteen), IntVec(index & 0x8f)));
}

}  // namespace
}  // namespace rushlight::kernels

#include "kernels/simd/widen_float16.h"

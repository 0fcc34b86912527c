#pragma once

// AArch64: plain NEON, or with dot products and half precision, or with products of byte matrices and of
// bfloat16 too.
// An instruction is written out where GCC or Clang would surround its intrinsic with copies or spills.

#include <arm_neon.h>

#include <cstdint>

namespace rushlight::kernels {
namespace {

using Vec = float32x4_t;
using IntVec = int32x4_t;
using Sums = uint32x4_t;
using Bytes = uint8x16_t;

inline constexpr int kLanes = 4;
// 6 x 4 sums, four inputs of each row and two weights fill the 32 registers.
inline constexpr int kTileVectors = 4;
inline constexpr Multiplier kMultiplier = Multiplier::kByLane;
inline constexpr bool kHasByteInstructions = true;

inline Vec splat(float x) { return vdupq_n_f32(x); }
inline Vec fma(Vec a, Vec b, Vec c) { return vfmaq_f32(c, a, b); }
inline Vec sqrt(Vec x) { return vsqrtq_f32(x); }

// NEON's own maximum and minimum let a NaN on either side win.
inline Vec at_least(Vec x, Vec low) { return vbslq_f32(vcltq_f32(x, low), low, x); }
inline Vec at_most(Vec x, Vec high) { return vbslq_f32(vcgtq_f32(x, high), high, x); }

template <int kLane>
inline Vec fma_lane(Vec x, Vec weights, Vec sums) {
  asm volatile("fmla %0.4s, %1.4s, %2.s[%3]" : "+w"(sums) : "w"(weights), "w"(x), "i"(kLane));
  return sums;
}

// The compiler keeps volatile statements in their order, which is what an in-order core needs.

inline Sums load_in_order(const void* row, int64_t offset) {
  Sums x;
  asm volatile("ldr %q0, [%1, %2]" : "=w"(x) : "r"(row), "r"(offset) : "memory");
  return x;
}

template <int kOffset>
inline Sums load_in_order(const void* start) {
  Sums x;
  asm volatile("ldr %q0, [%1, %2]" : "=w"(x) : "r"(start), "i"(kOffset) : "memory");
  return x;
}

/// Of each byte.
inline Sums flip_sign_in_order(Sums x) {
  asm volatile("eor %0.16b, %0.16b, %1.16b" : "+w"(x) : "w"(vdupq_n_u8(128)));
  return x;
}

inline Vec load_first(const float* from, int count) {
  return Vec{from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, count > 3 ? from[3] : 0};
}

inline void store_first(float* to, Vec x, int count) {
  to[0] = x[0];
  if (count > 1) to[1] = x[1];
  if (count > 2) to[2] = x[2];
  if (count > 3) to[3] = x[3];
}

inline Bytes load_quad(const uint8_t* from) {
  uint32_t quad;
  __builtin_memcpy(&quad, from, sizeof quad);
  return vreinterpretq_u8_u32(vdupq_n_u32(quad));
}

inline Sums insert_bytes(Sums quads, int place, const uint8_t* from) {
  const Sums places = ~((~Sums{0, 1, 2, 3} & 0xff) << 8 * place);
  return vreinterpretq_u32_u8(
      vqtbx1q_u8(vreinterpretq_u8_u32(quads), load_quad(from), vreinterpretq_u8_u32(places)));
}

inline IntVec load_bytes(const uint8_t* from) {
  return vreinterpretq_s32_u8(
      vqtbl1q_u8(load_quad(from), vreinterpretq_u8_u32(Sums{0, 1, 2, 3} | 0xffffff00)));
}

inline Sums load_words(const uint8_t* from) { return vreinterpretq_u32_u16(vmovl_u8(vld1_u8(from))); }
inline Sums load_halves(const void* from) { return vmovl_u16(vld1_u16(static_cast<const uint16_t*>(from))); }
inline Vec load_float16(const uint16_t* from) { return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from))); }
inline Bytes look_up_nibbles(Bytes table, Bytes index) { return vqtbl1q_u8(table, index); }
inline void keep_in_register(Sums& x) { asm("" : "+w"(x)); }
inline IntVec round_to_integers(Vec x) { return vcvtnq_s32_f32(x); }

inline void store_bytes(uint8_t* to, IntVec x) {
  const uint8x8_t bytes = vqtbl1_u8(vreinterpretq_u8_s32(x), uint8x8_t{0, 4, 8, 12});
  const uint32_t quad = vget_lane_u32(vreinterpret_u32_u8(bytes), 0);
  __builtin_memcpy(to, &quad, sizeof quad);
}

inline Sums dot_pairs(Sums a, Sums b) {
  const int16x8_t x = vreinterpretq_s16_u32(a);
  const int16x8_t y = vreinterpretq_s16_u32(b);
  return vreinterpretq_u32_s32(vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y)));
}

#ifdef __ARM_FEATURE_DOTPROD
inline Sums add_signed_quads(Sums sums, Sums x, Sums y) {
  return vreinterpretq_u32_s32(
      vdotq_s32(vreinterpretq_s32_u32(sums), vreinterpretq_s8_u32(x), vreinterpretq_s8_u32(y)));
}

/// With one lane of `y` for all.
template <class Lane>
inline Sums add_signed_quads(Sums sums, Sums x, Sums y, Lane /*lane*/) {
  return vreinterpretq_u32_s32(vdotq_laneq_s32(vreinterpretq_s32_u32(sums), vreinterpretq_s8_u32(x),
                                               vreinterpretq_s8_u32(y), Lane::value));
}
#else
inline Sums add_signed_quads(Sums sums, Sums x, Sums y) {
  const int8x16_t a = vreinterpretq_s8_u32(x);
  const int8x16_t b = vreinterpretq_s8_u32(y);

  int16x8_t upper;
  asm("smull2 %0.8h, %1.16b, %2.16b" : "=w"(upper) : "w"(a), "w"(b));
  const int16x8_t pairs = vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), upper);
  return vreinterpretq_u32_s32(vpadalq_s16(vreinterpretq_s32_u32(sums), pairs));
}
#endif

#ifdef __ARM_FEATURE_MATMUL_INT8
inline constexpr bool kQuadsAreExact = true;
inline constexpr uint8_t kInputShift = 0;

inline Sums add_quads(Sums sums, Sums x, Sums weights) {
  return vreinterpretq_u32_s32(
      vusdotq_s32(vreinterpretq_s32_u32(sums), vreinterpretq_u8_u32(x), vreinterpretq_s8_u32(weights)));
}

template <int kLane>
inline Sums add_quads_lane(Sums sums, Sums x, Sums weights) {
  asm volatile("sudot %0.4s, %1.16b, %2.4b[%3]" : "+w"(sums) : "w"(weights), "w"(x), "i"(kLane));
  return sums;
}

/// Adds the products of two rows of eight bytes by two columns of eight signed bytes, row by row.
inline Sums add_matrices(Sums sums, Sums rows, Sums columns) {
  asm volatile("usmmla %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(rows), "w"(columns));
  return sums;
}

inline Sums add_signed_matrices(Sums sums, Sums rows, Sums columns) {
  asm volatile("smmla %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(rows), "w"(columns));
  return sums;
}

/// The first or the second halves of two vectors.
template <int kHalf>
inline Sums join_halves(Sums a, Sums b) {
  Sums joined;
  asm("zip%c3 %0.2d, %1.2d, %2.2d" : "=w"(joined) : "w"(a), "w"(b), "i"(kHalf + 1));
  return joined;
}
#else
inline constexpr uint8_t kInputShift = 128;

inline Sums add_quads(Sums sums, Sums x, Sums weights) { return add_signed_quads(sums, x, weights); }

#ifdef __ARM_FEATURE_DOTPROD
inline constexpr bool kQuadsAreExact = true;

template <int kLane>
inline Sums add_quads_lane(Sums sums, Sums x, Sums weights) {
  asm volatile("sdot %0.4s, %1.16b, %2.4b[%3]" : "+w"(sums) : "w"(weights), "w"(x), "i"(kLane));
  return sums;
}
#else
inline constexpr bool kQuadsAreExact = false;

/// `add_quads` in three stages, so that other products can fill the waits between them.
struct QuadProduct {
  Sums low;
  Sums high;

  static Sums spread(uint32_t quad) {
    Sums x;
    asm volatile("dup %0.4s, %w1" : "=w"(x) : "r"(quad));
    return x;
  }
  /// It names its results as inputs too, so that they keep their registers from one product to the next.
  void multiply(Sums x, Sums weights) {
    asm volatile("smull %0.8h, %1.8b, %2.8b" : "+w"(low) : "w"(x), "w"(weights));
    asm volatile("smull2 %0.8h, %1.16b, %2.16b" : "+w"(high) : "w"(x), "w"(weights));
  }
  void add_pairs() { asm volatile("addp %0.8h, %0.8h, %1.8h" : "+w"(low) : "w"(high)); }
  void add_to(Sums& sums) const { asm volatile("sadalp %0.4s, %1.8h" : "+w"(sums) : "w"(low)); }
};
#endif
#endif

inline Bytes look_up_bytes(const uint8_t* table, Bytes index) {
  Bytes found = vqtbl4q_u8(vld1q_u8_x4(table), index);
  for (uint8_t start = 64; start != 0; start += 64)
    found = vqtbx4q_u8(found, vld1q_u8_x4(table + start), index - start);
  return found;
}

#ifdef __ARM_FEATURE_BF16_VECTOR_ARITHMETIC
inline Vec to_pairs(Vec first, Vec second) {
  Vec pairs;
  asm("bfcvtn %0.4h, %1.4s\nbfcvtn2 %0.8h, %2.4s" : "=&w"(pairs) : "w"(first), "w"(second));
  return pairs;
}

inline Vec add_pairs(Vec x, Vec weights, Vec sums) {
  asm("bfdot %0.4s, %1.8h, %2.8h" : "+w"(sums) : "w"(weights), "w"(x));
  return sums;
}

template <int kLane>
inline Vec add_pairs_lane(Vec x, Vec weights, Vec sums) {
  asm volatile("bfdot %0.4s, %1.8h, %2.2h[%3]" : "+w"(sums) : "w"(weights), "w"(x), "i"(kLane));
  return sums;
}

/// Adds the products of two rows of four numbers by two columns of four, row by row.
inline Vec add_pair_matrices(Vec sums, Vec rows, Vec columns) {
  asm volatile("bfmmla %0.4s, %1.8h, %2.8h" : "+w"(sums) : "w"(rows), "w"(columns) : "memory");
  return sums;
}
#endif

#ifdef __ARM_FEATURE_FP16_VECTOR_ARITHMETIC
using Halves = float16x8_t;

/// Only the lower registers can give a lane of halves, so this keeps the sums out of eight of them.
inline void free_low_registers() { asm volatile("" : : : "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7"); }

/// Into the first four lanes.
inline Halves narrow(Vec x) {
  auto halves = reinterpret_cast<Halves>(x);
  asm volatile("fcvtn %0.4h, %0.4s" : "+x"(halves));
  return halves;
}

template <int kLane>
inline Halves fma_lane(Halves x, Halves weights, Halves sums) {
  asm volatile("fmla %0.8h, %1.8h, %2.h[%3]" : "+w"(sums) : "w"(weights), "x"(x), "i"(kLane));
  return sums;
}
#endif

}  // namespace
}  // namespace rushlight::kernels

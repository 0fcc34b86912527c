#pragma once

// The SIMD wrapper of the instruction set being built. Arithmetic and comparisons are the compiler's vector
// extensions; each instruction set adds only:
//
//   Vec, IntVec, Sums, Bytes, kLanes, kTileVectors, kMultiplier, kHasByteInstructions, kQuadsAreExact
//   kInputShift                what is taken from unsigned bytes before they are multiplied: 0 or 128
//   splat, fma, sqrt
//   at_least, at_most          a NaN in the first operand passes through
//   load_first, store_first    1 to kLanes lanes, touching no memory beyond them
//   load_bytes, store_bytes    one for each lane, 0 to 255
//   load_words                 two bytes for each lane, as 16 bits each
//   load_halves, load_float16  16 bits for each lane: unsigned, or as a float
//   look_up_nibbles            looks bytes below 16 up in a table, which every 16 bytes of a vector repeat
//   keep_in_register           changes nothing, but the compiler cannot see through it
//   round_to_integers          ties to even, for magnitudes below 2^22
//   dot_pairs                  in each lane, two bytes by two signed bytes, all held in 16 bits.
//                              With `kHasByteInstructions`, any signed numbers of 16 bits
//
// and, with `kHasByteInstructions`:
//
//   add_quads                  in each lane, adds four bytes by four signed bytes. Unless `kQuadsAreExact`,
//                              each pair's sum must fit in 16 bits
//   shuffle_bytes              looks the low four bits up in a table, or gives 0 if the top bit is set.
//                              Or `look_up_bytes`, for a table of 256
//   add_signed_quads           with `kByLane`: as `add_quads`, of signed bytes on both sides
//   add_small_quads            else, unless `kQuadsAreExact`: two `add_quads` whose sum fits in 16 bits
//   multiply_pairs             likewise: the sums of each quad's two pairs of products, in 16 bits each
//
// and, with `kQuadsAreExact`:
//
//   insert_bytes               loads a byte for each lane, into one of its four places, which holds zero
//
// and, with `kByLane`:
//
//   load_in_order, flip_sign_in_order, fma_lane, add_quads_lane     the compiler keeps these in their order
//
// and, where it multiplies in bfloat16:
//
//   to_pairs                   rounds two vectors into one, with two neighbours in each lane
//   add_pairs                  in each lane, adds the products of two such pairs
//
// All of it has internal linkage, so no build's code can stand in for another's.

#include <utility>

#include "kernels/selection.h"

namespace rushlight::kernels {

/// How a tile multiplies a vector of weights by one input.
enum class Multiplier : unsigned char {
  kBroadcast,  ///< The input is loaded into every lane.
  kByLane,     ///< Four inputs are loaded at once, for `fma_lane` and `add_quads_lane`.
  kByColumn,   ///< Floats are broadcast, and `add_column` makes the integer sums of one column at a time.
};

}  // namespace rushlight::kernels

#include RUSHLIGHT_SIMD_HEADER

/// Arrays of vectors stay in registers only if the loops over them are unrolled.
#define RL_UNROLL _Pragma("GCC unroll 32")

namespace rushlight::kernels {
namespace {

/// WebAssembly multiplies bytes only if the unsigned ones are below 128, and so it has no `add_quads`.
#ifdef __wasm__
inline constexpr bool kMultipliesWholeBytes = false;
#else
inline constexpr bool kMultipliesWholeBytes = kHasByteInstructions;
#endif

using Words = uint16_t __attribute__((vector_size(sizeof(Sums))));
using SignedWords = int16_t __attribute__((vector_size(sizeof(Sums))));

inline constexpr float kInfinity = __builtin_inff();

template <class V>
inline V load_as(const void* from) {
  V x;
  __builtin_memcpy(&x, from, sizeof x);
  return x;
}

template <class V>
inline void store_as(void* to, V x) {
  __builtin_memcpy(to, &x, sizeof x);
}

inline Vec load(const float* from) { return load_as<Vec>(from); }
inline void store(float* to, Vec x) { store_as(to, x); }

/// The address is a number, because it may lie past the data, which a pointer may not.
template <int kCacheLevel>
inline void prefetch(uintptr_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 4 - kCacheLevel);
}
inline uintptr_t address_of(const void* data) { return reinterpret_cast<uintptr_t>(data); }

/// Bytes as `add_quads` and `add_column` take them.
inline Sums shifted(Sums bytes) { return bytes ^ kInputShift * 0x01010101U; }

inline Vec to_floats(IntVec x) { return __builtin_convertvector(x, Vec); }

/// The nearest integers within the bounds. A NaN gives `low`.
inline IntVec round_between(Vec x, Vec low, Vec high) {
  return round_to_integers(at_most(at_least(low, x), high));
}

inline Vec clamp(Vec x, Vec low, Vec high) { return at_most(at_least(x, low), high); }
inline IntVec bits_of(Vec x) { return reinterpret_cast<IntVec>(x); }
inline Vec from_bits(IntVec x) { return reinterpret_cast<Vec>(x); }

inline IntVec is_nan(Vec x) { return x != x; }  // NOLINT(misc-redundant-expression)

/// As PyTorch's `maximum` and `minimum`: a NaN on either side wins.
inline Vec maximum(Vec a, Vec b) { return is_nan(b) ? b : at_least(a, b); }
inline Vec minimum(Vec a, Vec b) { return is_nan(b) ? b : at_most(a, b); }

/// For whole `n` within twice the exponent's range. An instruction set may overload it with something better.
template <class V>
inline V times_power_of_two(V x, V n) {
  const IntVec exponent = bits_of(n + 0x1.8p23f) - bits_of(splat(0x1.8p23f));
  const IntVec half = exponent >> 1;
  return x * from_bits((half + 127) << 23) * from_bits((exponent - half + 127) << 23);
}

template <int kDistance, int... kLane>
inline Vec swap_lanes(Vec x, std::integer_sequence<int, kLane...> /*lanes*/) {
  return __builtin_shufflevector(x, x, (kLane ^ kDistance)...);
}

/// Combines the lanes of `x` as a tree, with a function of two vectors.
template <int kDistance = kLanes / 2, class Combine>
inline float fold_lanes(Vec x, Combine combine) {
  x = combine(x, swap_lanes<kDistance>(x, std::make_integer_sequence<int, kLanes>()));
  if constexpr (kDistance > 1) return fold_lanes<kDistance / 2>(x, combine);
  return x[0];
}

inline float sum_of_lanes(Vec x) {
  return fold_lanes(x, [](Vec a, Vec b) { return a + b; });
}

/// Fewer than twice `kPiece` bytes, in pieces of fixed sizes. A call of `memcpy` would cost more, and spill
/// the registers.
template <int kPiece>
[[gnu::always_inline]] inline void move_few_bytes(const uint8_t* from, uint8_t* to, int count) {
  if (kIsSmallBuild) {
    __builtin_memcpy(to, from, count);
  } else if (count >= kPiece) {
    __builtin_memcpy(to, from, kPiece);
    __builtin_memcpy(to + count - kPiece, from + count - kPiece, kPiece);
  } else if constexpr (kPiece > 1) {
    move_few_bytes<kPiece / 2>(from, to, count);
  }
}

/// As `load_bytes` and `store_bytes`, for the first lanes. An instruction set may overload them with masks.
template <class Count>
inline IntVec load_first_bytes(const uint8_t* from, Count count) {
  uint8_t bytes[kLanes]{};
  move_few_bytes<kLanes>(from, bytes, count);
  return load_bytes(bytes);
}

template <class Count>
inline void store_first_bytes(uint8_t* to, IntVec x, Count count) {
  uint8_t bytes[kLanes];
  store_bytes(bytes, x);
  move_few_bytes<kLanes>(bytes, to, count);
}

inline IntVec lane_numbers() {
  IntVec lane{};
  RL_UNROLL for (int i = 0; i < kLanes; ++i) lane[i] = i;
  return lane;
}

/// Lets one loop body serve both whole vectors and the few lanes at the end.
struct AllLanes {
  static constexpr int count = kLanes;  // NOLINT(readability-identifier-naming)

  static Vec read(const float* from) { return load(from); }
  static void write(float* to, Vec x) { store(to, x); }
  static IntVec read(const uint8_t* from) { return load_bytes(from); }
  static void write(uint8_t* to, IntVec x) { store_bytes(to, x); }
  static Vec or_else(Vec x, Vec /*filler*/) { return x; }
};

struct FirstLanes {
  int count;

  Vec read(const float* from) const { return load_first(from, count); }
  void write(float* to, Vec x) const { store_first(to, x, count); }

  IntVec read(const uint8_t* from) const { return load_first_bytes(from, count); }
  void write(uint8_t* to, IntVec x) const { store_first_bytes(to, x, count); }

  /// `x` in the lanes that count, and `filler` in the others.
  Vec or_else(Vec x, Vec filler) const { return lane_numbers() < count ? x : filler; }
};

/// Calls `body(number)` for each number below `kCount`, as a constant.
template <int kCount, class Body>
[[gnu::always_inline]] inline void for_constants(Body body) {
  [&]<int... kNumber>(std::integer_sequence<int, kNumber...>) __attribute__((always_inline)) {
    (body(std::integral_constant<int, kNumber>()), ...);
  }
  (std::make_integer_sequence<int, kCount>());
}

/// Calls the function that `pick` gives for `number`, which is below `kCount` and which it gets as a
/// constant.
template <int kCount, class Arguments, class Pick>
inline void call_variant(int64_t number, const Arguments& arguments, Pick /*pick*/) {
  [&]<int... kNumber>(std::integer_sequence<int, kNumber...>) {
    static constexpr void (*kVariants[])(const Arguments&) = {
        Pick{}(std::integral_constant<int, kNumber>())...};
    kVariants[kCount > 1 ? number : 0](arguments);
  }
  (std::make_integer_sequence<int, kCount>());
}

/// Calls `body(offset, lanes)` for each vector of `count` elements.
template <class Body>
inline void for_vectors(int64_t count, Body body) {
  int64_t offset = 0;
  for (; offset + kLanes <= count; offset += kLanes) body(offset, AllLanes{});
  if (offset < count) body(offset, FirstLanes{static_cast<int>(count - offset)});
}

}  // namespace
}  // namespace rushlight::kernels

#pragma once

// Elementwise functions to, from and between bytes. The generic kernels define their meaning.

#include "kernels/microkernel_operations.h"
#include "kernels/simd/simd.h"

namespace rushlight::kernels {
namespace {

/// Stores `number(offset, lanes)` for each vector.
template <class Number>
inline void write_bytes(const ByteResults& results, int64_t count, Number number) {
  const ByteResults out = results;
  const Vec low = splat(static_cast<float>(out.low - out.zero_point));
  const Vec high = splat(static_cast<float>(out.high - out.zero_point));
  for_vectors(count, [&](int64_t i, auto lanes) {
    lanes.write(out.bytes + i, round_between(number(i, lanes), low, high) + out.zero_point);
  });
}

template <class Lanes>
inline Vec read_numbers(const ByteRow& x, int64_t offset, Lanes lanes) {
  return to_floats(lanes.read(x.bytes + offset) - x.zero_point) * x.scale;
}

inline void quantize(const float* x, float factor, const ByteResults& out, int64_t count) {
  write_bytes(out, count, [=](int64_t i, auto lanes) { return lanes.read(x + i) * factor; });
}

inline void dequantize(const ByteRow& row, float* out, int64_t count) {
  for_vectors(count,
              [x = row, out](int64_t i, auto lanes) { lanes.write(out + i, read_numbers(x, i, lanes)); });
}

inline void add_bytes(const ByteRow& a, const ByteRow& b, const ByteResults& out, int64_t count) {
  write_bytes(out, count, [a, b](int64_t i, auto lanes) {
    return read_numbers(a, i, lanes) + read_numbers(b, i, lanes);
  });
}

inline void multiply_bytes(const ByteRow& a, const ByteRow& b, const ByteResults& out, int64_t count) {
  write_bytes(out, count, [a, b](int64_t i, auto lanes) {
    return read_numbers(a, i, lanes) * read_numbers(b, i, lanes);
  });
}

inline void find_range(const float* x, int64_t count, float& least, float& greatest) {
  Vec low = splat(least);
  Vec high = splat(greatest);
  IntVec has_nan{};
  for_vectors(count, [&](int64_t i, auto lanes) {
    const Vec numbers = lanes.or_else(lanes.read(x + i), splat(x[0]));
    low = at_most(low, numbers);
    high = at_least(high, numbers);
    has_nan |= is_nan(numbers);
  });
  // All bits set is a NaN.
  least = fold_lanes(from_bits(bits_of(low) | has_nan), minimum);
  greatest = fold_lanes(from_bits(bits_of(high) | has_nan), maximum);
}

/// An instruction set may overload it with something better.
template <class B>
inline B look_up_bytes(const uint8_t* table, B index) {
  constexpr int64_t kPart = 16;
  const B part = index & 0x70;
  // A shuffle gives 0 where the top bit is set, which picks one of the table's halves.
  B found{};
  RL_UNROLL for (uint8_t start = 0; start < 128; start += kPart) {
    const B either = shuffle_bytes(table + start, index) | shuffle_bytes(table + 128 + start, index ^ 0x80);
    found = part == start ? either : found;
  }
  return found;
}

/// A template, so that an instruction set need not have `shuffle_bytes`.
template <class B = Bytes>
void look_up(const uint8_t* x, const uint8_t* table, uint8_t* out, int64_t count) {
  int64_t i = 0;
  if constexpr (kHasByteInstructions) {
    for (; i + int64_t{sizeof(B)} <= count; i += sizeof(B))
      store_as(out + i, look_up_bytes(table, load_as<B>(x + i)));
  }
  for (; i < count; ++i) out[i] = table[x[i]];
}

}  // namespace
}  // namespace rushlight::kernels

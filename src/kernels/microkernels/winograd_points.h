#pragma once

// Winograd's F(4, 3) at the points 0, a, -a, b, -b and infinity, in two kinds of arithmetic.

#include "kernels/microkernels/epilogue.h"

namespace rushlight::kernels {
namespace {

/// These points round several times less than whole numbers do.
struct FloatPoints {
  using Input = Vec;
  using Sum = Vec;
  static constexpr int64_t kChannelsPerWord = 1;
  static constexpr int kWordsPerLine = 1;

  static constexpr float kA = 0.70710678f, kB = 1.41421356f, kAA = 0.5f, kBB = 2;
  /// The factors that the weights' transform leaves to that of the products, where they cost less.
  static constexpr float kOfZero = 1, kOfA = -2.0f / 3, kOfB = 1.0f / 6, kOfInfinity = 1;

  static Vec times_add(Vec x, float factor, Vec y) { return fma(x, splat(factor), y); }
  static Vec multiply_add(uint32_t x, Vec weights, Vec sum) {
    return fma(splat(load_as<float>(&x)), weights, sum);
  }
  static Vec read_weights(const std::byte* line, int /*word*/) { return load_as<Vec>(line); }

  template <class Lanes>
  static Vec read_inputs(const void* pixel, int64_t word, Lanes lanes, int32_t /*zero_point*/) {
    return lanes.read(static_cast<const float*>(pixel) + word);
  }

  /// Gives the function that stores one vector of columns of a pixel.
  template <class Lanes>
  static auto finisher(const WinogradResults& /*w*/, const Epilogue& e, int64_t column, Lanes lanes) {
    const Vec bias = e.bias != nullptr ? lanes.read(e.bias + column) : Vec{};
    return [&e, column, lanes, bias, low = splat(e.low), high = splat(e.high)](Vec sum, int64_t pixel,
                                                                               int64_t /*slot*/) {
      sum += bias;
      if (e.addend != nullptr)
        sum += lanes.read(static_cast<const float*>(e.addend) + pixel * e.addend_stride + column);
      lanes.write(static_cast<float*>(e.out) + pixel * e.out_stride + column, clamp(sum, low, high));
    };
  }
};

/// Transformed bytes fit in 16 bits. The products wrap, and give 576 times the sums: so those are exact as
/// long as they fit in 26 bits. A word holds the even or the odd channels of a quad.
struct IntegerPoints {
  using Input = SignedWords;
  using Sum = Sums;
  static constexpr int64_t kChannelsPerWord = 2;
  static constexpr int kWordsPerLine = 2;

  static constexpr int kA = 1, kB = 2, kAA = 1, kBB = 4;
  static constexpr int kOfZero = 6, kOfA = -4, kOfB = 1, kOfInfinity = 24;

  static Input times_add(Input x, int factor, Input y) { return x * static_cast<int16_t>(factor) + y; }
  static Sums times_add(Sums x, int factor, Sums y) { return x * static_cast<uint32_t>(factor) + y; }
  static Sums multiply_add(uint32_t x, Input weights, Sums sum) {
    return sum + dot_pairs(Sums{} + x, reinterpret_cast<Sums>(weights));
  }

  static Input read_weights(const std::byte* line, int word) {
    const auto quads = load_as<Words>(line);
    return reinterpret_cast<Input>(word == 0 ? quads << 8 : quads) >> 8;
  }

  template <class Lanes>
  static Input read_inputs(const void* pixel, int64_t word, Lanes lanes, int32_t zero_point) {
    uint8_t bytes[2 * kLanes]{};
    __builtin_memcpy(bytes, static_cast<const uint8_t*>(pixel) + 2 * word, 2 * lanes.count);
    return [&]<int... kPlace>(std::integer_sequence<int, kPlace...>) {
      const auto x = reinterpret_cast<Input>(load_words(bytes));
      return __builtin_shufflevector(x, x, (kPlace / 4 * 4 + kPlace % 2 * 2 + kPlace / 2 % 2)...) -
             static_cast<int16_t>(zero_point);
    }
    (std::make_integer_sequence<int, 2 * kLanes>());
  }

  template <class Lanes>
  static auto finisher(const WinogradResults& w, const Epilogue& e, int64_t column, Lanes lanes) {
    return [&w, &e, column, lanes ](Sums scaled, int64_t pixel, int64_t slot) __attribute__((always_inline)) {
      constexpr uint32_t kInverseOfNine = 0x38e38e39;
      IntVec sum = reinterpret_cast<IntVec>(scaled * kInverseOfNine) >> 6;
      if (!w.is_first_part) sum += load_as<IntVec>(w.carried + slot);
      if (!w.is_last_part) return store_as(w.carried + slot, sum);
      Vec numbers[] = {to_floats(sum)};
      finish_sums(e, numbers, pixel, column, lanes);
    };
  }
};

/// In place, over elements that are `kStep` apart.
template <class P, int kStep>
[[gnu::always_inline]] inline void transform_inputs(typename P::Input* d) {
  const auto even_a = P::times_add(d[2 * kStep], -P::kBB, d[4 * kStep]);
  const auto odd_a = P::times_add(d[kStep], -P::kBB, d[3 * kStep]);
  const auto even_b = P::times_add(d[2 * kStep], -P::kAA, d[4 * kStep]);
  const auto odd_b = P::times_add(d[kStep], -P::kAA, d[3 * kStep]);
  d[0] = P::times_add(d[2 * kStep], -P::kAA - P::kBB, P::times_add(d[0], P::kAA * P::kBB, d[4 * kStep]));
  d[5 * kStep] =
      P::times_add(d[3 * kStep], -P::kAA - P::kBB, P::times_add(d[kStep], P::kAA * P::kBB, d[5 * kStep]));
  d[kStep] = P::times_add(odd_a, P::kA, even_a);
  d[2 * kStep] = P::times_add(odd_a, -P::kA, even_a);
  d[3 * kStep] = P::times_add(odd_b, P::kB, even_b);
  d[4 * kStep] = P::times_add(odd_b, -P::kB, even_b);
}

/// The polynomial of three weights at one point.
template <class P, class Input>
[[gnu::always_inline]] inline Input weight_at(int point, Input g0, Input g1, Input g2) {
  if (point == 0 || point == kWinogradPoints - 1) return point == 0 ? g0 : g2;
  const auto x = point <= 2 ? P::kA : P::kB;
  return P::times_add(g1, point % 2 == 1 ? x : -x, P::times_add(g2, point <= 2 ? P::kAA : P::kBB, g0));
}

/// The first four become results.
template <class P>
[[gnu::always_inline]] inline void transform_products(typename P::Sum* m) {
  const auto even_a = m[1] + m[2];
  const auto odd_a = m[1] - m[2];
  const auto even_b = m[3] + m[4];
  const auto odd_b = m[3] - m[4];
  m[0] = P::times_add(even_a, P::kOfA, P::times_add(even_b, P::kOfB, m[0] * P::kOfZero));
  m[1] = P::times_add(odd_a, P::kOfA * P::kA, odd_b * (P::kOfB * P::kB));
  m[2] = P::times_add(even_a, P::kOfA * P::kAA, even_b * (P::kOfB * P::kBB));
  m[3] = P::times_add(odd_a, P::kOfA * P::kA * P::kAA,
                      P::times_add(odd_b, P::kOfB * P::kB * P::kBB, m[5] * P::kOfInfinity));
}

}  // namespace
}  // namespace rushlight::kernels

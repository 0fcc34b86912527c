#pragma once

#include <type_traits>

#include "kernels/microkernels/epilogue.h"
#include "kernels/microkernels/lane_products.h"
#include "kernels/selection.h"

namespace rushlight::kernels {
namespace {

inline constexpr int kIntegerRows = 4;

struct QuadProduct;

/// The four products in each lane, for weights whose pairs cannot saturate.
struct SafeQuads {
  static constexpr uint32_t kShift = kInputShift;
  Sums quads;

  static SafeQuads of_inputs(Sums x) { return {shifted(x)}; }
  static SafeQuads of_weights(Sums weights) { return {weights}; }

  /// A template, so that an instruction set need not have `add_quads`.
  template <class Weights>
  Sums add_to(Sums sums, Weights weights) const {
    return add_quads(sums, quads, weights.quads);
  }
};

/// For weights whose products can be added in 16 bits over two lines.
struct SafeOctets : SafeQuads {
  template <class S>
  static S add_two(S sums, S x, S weights, S y, S more_weights) {
    return add_small_quads(sums, x, weights, y, more_weights);
  }
};

/// The same for any weights, as two pairs that are widened to 16 bits.
struct WideQuads {
  static constexpr uint32_t kShift = 0;
  Sums even;
  Sums odd;

  static WideQuads of_inputs(Sums x) {
    return {x & 0x00ff00ff, reinterpret_cast<Sums>(reinterpret_cast<Words>(x) >> 8)};
  }

  static WideQuads of_weights(Sums weights) {
    const auto high_bytes = [](auto x) {
      return reinterpret_cast<Sums>(reinterpret_cast<SignedWords>(x) >> 8);
    };
    return {high_bytes(reinterpret_cast<Words>(weights) << 8), high_bytes(weights)};
  }

  Sums add_to(Sums sums, const WideQuads& weights) const {
    return sums + dot_pairs(even, weights.even) + dot_pairs(odd, weights.odd);
  }
};

template <class Quads, int kRows, int kVectors>
[[gnu::always_inline]] inline void start_sums(const IntegerBlock& block, int64_t row,
                                              Sums (&sums)[kVectors][kRows]) {
  RL_UNROLL for (int v = 0; v < kVectors; ++v) {
    const Sums columns = load_as<Sums>(block.column_sums + int64_t{v} * kLanes);
    if (!kIsSmallBuild && block.sums_before != nullptr) {
      RL_UNROLL for (int r = 0; r < kRows; ++r) sums[v][r] =
          load_as<Sums>(block.sums_before + ((row + r) * kTileVectors + v) * kLanes);
    } else if (block.row_scales == nullptr) {
      RL_UNROLL for (Sums& sum : sums[v]) sum = columns * (Quads::kShift - block.zero_point);
    } else {
      RL_UNROLL for (int r = 0; r < kRows; ++r) sums[v][r] =
          block.row_terms[row + r] + columns * (Quads::kShift - block.row_zero_points[row + r]);
    }
  }
}

template <int kRows, class Lanes>
[[gnu::always_inline]] inline void finish_vector(const IntegerBlock& block, const Sums (&sums)[kRows],
                                                 int64_t row, int64_t column, Lanes lanes) {
  Vec numbers[kRows];
  RL_UNROLL for (int r = 0; r < kRows; ++r) numbers[r] = to_floats(reinterpret_cast<IntVec>(sums[r]));
  if (block.row_scales != nullptr) {
    RL_UNROLL for (int r = 0; r < kRows; ++r) numbers[r] *= block.row_scales[row + r];
  }
  finish_sums(block.epilogue, numbers, row, column, lanes);
}

template <int kRows, int kVectors>
[[gnu::always_inline]] inline void finish_tile(const IntegerBlock& arguments,
                                               const Sums (&sums)[kVectors][kRows], int64_t row) {
  const IntegerBlock block = arguments;
  if (!kIsSmallBuild && block.sums_after != nullptr) {
    RL_UNROLL for (int i = 0; i < kVectors * kRows; ++i)
        store_as(block.sums_after + ((row + i % kRows) * kTileVectors + i / kRows) * kLanes,
                 sums[i / kRows][i % kRows]);
    return;
  }
  RL_UNROLL for (int v = 0; v < kVectors; ++v) {
    const int64_t column = int64_t{v} * kLanes;
    if (!kIsSmallBuild && (v + 1 < kVectors || block.columns - column == kLanes)) {
      finish_vector(block, sums[v], row, column, AllLanes{});
    } else {
      finish_vector(block, sums[v], row, column,
                    FirstLanes{v + 1 < kVectors ? kLanes : static_cast<int>(block.columns - column)});
    }
  }
}

/// Without dot products, each `Product` is a chain of instructions, and an in-order core must be given
/// several chains in turn.
template <class Product, int kRows, int kVectors>
[[gnu::always_inline]] inline void add_tap_in_stages(Sums (&sums)[kVectors][kRows],
                                                     const uint8_t* const (&rows)[kRows], int64_t length,
                                                     const int8_t* weights) {
  constexpr int kCount = kRows * kVectors;
  // The last chains of one quad end during the next.
  constexpr int kLag = kCount % 4 == 0 ? 2 : 0;
  constexpr int kRing = kLag > 0 ? 2 * kLag : 1;
  Product products[kRing]{};
  const auto add_product = [&](int i) __attribute__((always_inline)) {
    products[i % kRing].add_to(sums[i % kVectors][i % kCount / kVectors]);
  };
  int64_t k = -length;
  do {
    uint32_t quads[kRows];
    Sums columns[kVectors];
    RL_UNROLL for (int r = 0; r < kRows; ++r) quads[r] = load_as<uint32_t>(rows[r] + k);
    k += kQuad;
    weights += kLineBytes;
    keep_in_order(k);
    keep_in_order(weights);
    for_constants<kVectors>([&](auto v) __attribute__((always_inline)) {
      columns[v] = load_in_order<v * kLanes * kQuad - kLineBytes>(weights);
    });
    RL_UNROLL for (uint32_t& quad : quads) keep_in_order(quad ^= kInputShift * 0x01010101U);
    Sums x[kRows];
    x[0] = Product::spread(quads[0]);
    RL_UNROLL for (int i = 0; i < kCount; ++i) {
      if (const int next = i / kVectors + 1; i % kVectors == kVectors / 2 && next < kRows)
        x[next] = Product::spread(quads[next]);
      if (kLag > 0) add_product(i + kCount - kRing);
      if (kLag > 0) products[(i + kLag) % kRing].add_pairs();
      products[i % kRing].multiply(x[i / kVectors], columns[i % kVectors]);
      if (kLag == 0) products[0].add_pairs();
      if (kLag == 0) add_product(i);
    }
  } while (k != 0);
  RL_UNROLL for (int i = kCount - 2 * kLag; i < kCount; ++i) {
    if (i >= kCount - kLag) products[i % kRing].add_pairs();
    add_product(i);
  }
}

/// The products of one tap. The rows point at their ends.
template <class Quads, int kRows, int kVectors>
[[gnu::always_inline]] inline void add_tap(Sums (&sums)[kVectors][kRows], const uint8_t* const (&rows)[kRows],
                                           int64_t length, const int8_t* weights, int64_t panel_stride,
                                           Prefetcher& prefetcher) {
  int64_t k = -length;
  const auto load_weights = [&](int64_t v) {
    return load_as<Sums>(weights + v * kLanes / kPanel * panel_stride + v * kLanes % kPanel * kQuad);
  };
  if constexpr (kMultiplier == Multiplier::kByLane && kQuadsAreExact) {
    const auto prepare = [](auto x) {
      if constexpr (Quads::kShift != 0) return flip_sign_in_order(x);
      return x;
    };
    const auto multiply = [&](auto lane, int r, int v, Sums x, Sums columns) __attribute__((always_inline)) {
      sums[v][r] = add_quads_lane<lane>(sums[v][r], x, columns);
    };
    k = -multiply_by_lanes<kVectors>(rows, length, weights, prefetcher, prepare, multiply);
    weights += (length + k) * kPanel;
    if (k == 0) return;
  }
  if constexpr (std::is_same_v<Quads, SafeOctets>) {
    for (; k != 0; k += 2 * kQuad, weights += kLineBytes) {
      Sums first[kVectors];
      Sums second[kVectors];
      RL_UNROLL for (int v = 0; v < kVectors; ++v) first[v] = load_weights(v);
      weights += kLineBytes;
      RL_UNROLL for (int v = 0; v < kVectors; ++v) second[v] = load_weights(v);
      prefetcher.advance(2);
      RL_UNROLL for (int r = 0; r < kRows; ++r) {
        const Sums x = Sums{} + load_as<uint32_t>(rows[r] + k);
        const Sums y = Sums{} + load_as<uint32_t>(rows[r] + k + kQuad);
        RL_UNROLL for (int v = 0; v < kVectors; ++v)
            keep_in_register(sums[v][r] = Quads::add_two(sums[v][r], x, first[v], y, second[v]));
      }
    }
    return;
  }
  do {
    decltype(Quads::of_weights(Sums{})) columns[kVectors];
    RL_UNROLL for (int v = 0; v < kVectors; ++v) columns[v] = Quads::of_weights(load_weights(v));
    prefetcher.advance();
    RL_UNROLL for (int r = 0; r < kRows; ++r) {
      const auto x = Quads::of_inputs(Sums{} + load_as<uint32_t>(rows[r] + k));
      RL_UNROLL for (int v = 0; v < kVectors; ++v) sums[v][r] = x.add_to(sums[v][r], columns[v]);
    }
    weights += kPanel * kQuad;
  } while ((k += kQuad) != 0);
}

template <int kRows>
inline void add_tap_by_columns(Sums (&sums)[kRows], const uint8_t* const (&rows)[kRows], int64_t quads,
                               const int8_t* weights) {
  for (int lane = 0; lane < kLanes; ++lane) {
    uint32_t column[kRows]{};
    add_column(column, rows, weights + lane * kQuad, static_cast<int>(quads));
    for (int r = 0; r < kRows; ++r) sums[r][lane] += column[r];
  }
}

template <class Quads, int kRows, int kVectors>
[[gnu::always_inline]] inline void integer_tile(const IntegerBlock& block, int64_t row,
                                                Prefetcher& prefetcher) {
  constexpr bool kIsByColumn = kMultiplier == Multiplier::kByColumn;
  Sums sums[kVectors][kRows];
  start_sums<Quads>(block, row, sums);
  const int64_t length = block.quads * kQuad;
  int64_t tap = 0;
  do {
    const uint8_t* rows[kRows];
    RL_UNROLL for (int r = 0; r < kRows; ++r) rows[r] =
        static_cast<const uint8_t*>(block.rows[tap * block.tap_stride + row + r]) + block.offset +
        (kIsByColumn ? 0 : length);
    const int8_t* weights = block.weights + tap * block.weights_tap_stride;
    if constexpr (kIsByColumn) {
      add_tap_by_columns(sums[0], rows, block.quads, weights);
    } else if constexpr (kLoadsInBursts && std::is_same_v<Quads, SafeQuads>) {
      add_tap_in_stages<std::conditional_t<kLoadsInBursts, QuadProduct, Quads>>(sums, rows, length, weights);
    } else {
      add_tap<Quads>(sums, rows, length, weights, block.panel_stride, prefetcher);
    }
  } while (++tap != block.taps);
  // Or the compiler keeps the epilogue's numbers in registers from tile to tile, and spills the weights.
  const IntegerBlock* unknown = &block;
  asm volatile("" : "+r"(unknown));
  finish_tile(*unknown, sums, row);
}

template <class Quads, int kVectors>
void integer_gemm(const IntegerBlock& block) {
  constexpr int64_t kStepBytes = (int64_t{kVectors} * kLanes + kPanel - 1) / kPanel * kPanel * kQuad;
  // A narrow tile takes more rows, to have enough sums for the multipliers.
  constexpr int kRows = 2 * kVectors <= kTileVectors                          ? 2 * kIntegerRows
                        : kVectors == 3 && kQuadsAreExact && kLanes == kPanel ? 6
                                                                              : kIntegerRows;
  const int64_t whole_tiles = block.row_count / kRows;
  Prefetcher prefetcher{
      address_of(block.prefetch),
      static_cast<uintptr_t>(whole_tiles > 1 ? (kStepBytes + whole_tiles - 1) / whole_tiles : kStepBytes)};
  int64_t row = 0;
  for (; row + kRows <= block.row_count; row += kRows)
    integer_tile<Quads, kRows, kVectors>(block, row, prefetcher);
  if (kRows > kIntegerRows && row + kIntegerRows <= block.row_count) {
    integer_tile<Quads, kIntegerRows, kVectors>(block, row, prefetcher);
    row += kIntegerRows;
  }
  // Integer sums have no latency to hide, so single rows lose little.
  for (; row < block.row_count; ++row) integer_tile<Quads, 1, kVectors>(block, row, prefetcher);
}

template <class Quads>
void integer_gemm_of_any_width(const IntegerBlock& block) {
  call_variant<kTileVectors>((block.columns - 1) / kLanes, block,
                             [](auto number) { return integer_gemm<Quads, number + 1>; });
}

}  // namespace
}  // namespace rushlight::kernels

#pragma once

// The integer tile for an instruction that multiplies 2 x 8 bytes by 8 x 2. Stored weights are four deep, so
// each block of them is first repacked, which many rows repay.

#include "kernels/microkernels/integer_tile.h"

namespace rushlight::kernels {
namespace {

inline constexpr int kPanelVectors = kPanel / kLanes;

/// Writes [tap][depth / 8][column][8], with zeros up to a depth that fills a vector.
inline void deepen_weights(const IntegerBlock& block) {
  int8_t* to = block.repacked;
  for (int64_t tap = 0; tap < block.taps; ++tap) {
    for (int64_t quad = 0; quad < block.quads || quad % kLanes != 0; quad += 2) {
      RL_UNROLL for (int v = 0; v < kPanelVectors; ++v, to += 2 * sizeof(Sums)) {
        const auto read = [&](int64_t line) {
          return line < block.quads ? load_as<Sums>(block.weights + tap * block.weights_tap_stride +
                                                    (line * kPanel + int64_t{v} * kLanes) * kQuad)
                                    : Sums{};
        };
        store_as(to, __builtin_shufflevector(read(quad), read(quad + 1), 0, 4, 1, 5));
        store_as(to + sizeof(Sums), __builtin_shufflevector(read(quad), read(quad + 1), 2, 6, 3, 7));
      }
    }
  }
}

[[gnu::noinline]] inline void matrix_tile(const IntegerBlock& block, int64_t row) {
  constexpr int kRows = kIntegerRows;
  Sums squares[kRows / 2][kPanel / 2]{};
  const int8_t* weights = block.repacked;
  const auto multiply = [&](const Sums(&x)[kRows]) __attribute__((always_inline)) {
    const Sums halves[2][2] = {{join_halves<0>(x[0], x[1]), join_halves<0>(x[2], x[3])},
                               {join_halves<1>(x[0], x[1]), join_halves<1>(x[2], x[3])}};
    RL_UNROLL for (const auto& pairs : halves) {
      RL_UNROLL for (int c = 0; c < kPanel / 2; ++c, weights += sizeof(Sums)) {
        RL_UNROLL for (int p = 0; p < kRows / 2; ++p) squares[p][c] =
            add_matrices(squares[p][c], pairs[p], load_as<Sums>(weights));
      }
    }
  };
  const int64_t whole = block.quads / kLanes * int64_t{sizeof(Sums)};
  const int64_t rest = block.quads % kLanes;
  for (int64_t tap = 0; tap < block.taps; ++tap) {
    const uint8_t* rows[kRows];
    RL_UNROLL for (int r = 0; r < kRows; ++r) rows[r] =
        static_cast<const uint8_t*>(block.rows[tap * block.tap_stride + row + r]) + block.offset + whole;
    Sums x[kRows];
    for (int64_t k = -whole; k != 0; k += sizeof(Sums)) {
      RL_UNROLL for (int r = 0; r < kRows; ++r) x[r] = load_as<Sums>(rows[r] + k);
      multiply(x);
    }
    if (rest == 0) continue;
    // What a zero weight meets does not matter, so the last quad repeats.
    RL_UNROLL for (int r = 0; r < kRows; ++r) x[r] =
        Sums{load_as<uint32_t>(rows[r]), load_as<uint32_t>(rows[r] + rest / 2 * kQuad),
             load_as<uint32_t>(rows[r] + (rest - 1) * kQuad)};
    multiply(x);
  }

  Sums sums[kPanelVectors][kRows];
  start_sums<SafeQuads>(block, row, sums);
  RL_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
    RL_UNROLL for (int p = 0; p < kRows / 2; ++p) {
      sums[v][2 * p] += join_halves<0>(squares[p][2 * v], squares[p][2 * v + 1]);
      sums[v][2 * p + 1] += join_halves<1>(squares[p][2 * v], squares[p][2 * v + 1]);
    }
  }
  finish_tile(block, sums, row);
}

inline void matrix_gemm(const IntegerBlock& arguments) {
  constexpr int64_t kLeastRows = 3 * kIntegerRows;
  if (arguments.row_count < kLeastRows || arguments.columns <= kPanel - kLanes)
    return integer_gemm_of_any_width<SafeQuads>(arguments);
  const IntegerBlock block = arguments;
  deepen_weights(block);
  int64_t row = 0;
  for (; row + kIntegerRows <= block.row_count; row += kIntegerRows) matrix_tile(block, row);
  Prefetcher prefetcher{address_of(block.prefetch), kPanel * kQuad};
  for (; row < block.row_count; ++row) integer_tile<SafeQuads, 1, kPanelVectors>(block, row, prefetcher);
}

}  // namespace
}  // namespace rushlight::kernels

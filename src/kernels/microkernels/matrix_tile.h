#pragma once

// The integer tiles for an instruction that multiplies 2 x 8 bytes by 8 x 2. Stored weights are four deep, so
// each block of them is first repacked, which many rows repay.

#include "kernels/microkernels/block_tile.h"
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

/// For weights in blocks. It gives the same bits as `block_tile`.
struct MatrixTiles {
  /// The two quads of the first two columns take the place of the first quad of all four.
  static void open(OpenBlock& block, int64_t quad, int64_t column, Sums first, Sums second) {
    store_as(block.quads[quad] + 4 * column, __builtin_shufflevector(first, second, 0, 4, 1, 5));
    store_as(block.quads[quad + 1] + 4 * column, __builtin_shufflevector(first, second, 2, 6, 3, 7));
  }

  /// Eight columns at a time, so that the totals stay in registers beside the sums.
  [[gnu::noinline]] static void multiply_half(const BlockProduct& product, const InputBlock* inputs,
                                              int64_t column, float* out, uintptr_t upcoming) {
    constexpr int64_t kPairs = kBlockTileRows / 2;
    constexpr int64_t kSquares = 4;
    const auto place = [&](int64_t row, int64_t square) {
      return out + row * kBlockPanel + column + 2 * square;
    };
    const auto for_squares = [](auto body) __attribute__((always_inline)) {
      RL_UNROLL for (int64_t i = 0; i < kPairs * kSquares; ++i) body(i % kPairs, i / kPairs);
    };
    Vec totals[kPairs][kSquares];
    for_squares([&](int64_t p, int64_t s) {
      totals[p][s] =
          product.adds ? vcombine_f32(vld1_f32(place(2 * p, s)), vld1_f32(place(2 * p + 1, s))) : Vec{};
    });
    for (const OpenBlock *block = product.opened, *end = block + product.blocks; block != end;
         ++block, inputs += kBlockTileRows, upcoming += kCacheLine) {
      prefetch<2>(upcoming);
      Sums sums[kPairs][kSquares]{};
      for_constants<kBlockQuads / 2>([&](auto step) __attribute__((always_inline)) {
        Sums x[kPairs];
        RL_UNROLL for (int64_t p = 0; p < kPairs; ++p) {
          const auto levels = [&](int64_t row) {
            return load_as<Sums>(inputs[row].levels + step / 2 * sizeof(Sums));
          };
          x[p] = join_halves<step % 2>(levels(2 * p), levels(2 * p + 1));
        }
        for_squares([&](int64_t p, int64_t s) {
          sums[p][s] = add_signed_matrices(
              sums[p][s], x[p],
              load_as<Sums>(block->quads[2 * step + s % 2] + 4 * (column + s / 2 * kLanes)));
        });
      });
      for_squares([&](int64_t p, int64_t s) {
        const float32x2_t scales = vld1_f32(block->scales + column + 2 * s);
        const Vec row_scales =
            vcombine_f32(vdup_n_f32(inputs[2 * p].scale), vdup_n_f32(inputs[2 * p + 1].scale));
        totals[p][s] = fma(to_floats(reinterpret_cast<IntVec>(sums[p][s])),
                           vcombine_f32(scales, scales) * row_scales, totals[p][s]);
      });
    }
    for_squares([&](int64_t p, int64_t s) {
      vst1_f32(place(2 * p, s), vget_low_f32(totals[p][s]));
      vst1_f32(place(2 * p + 1, s), vget_high_f32(totals[p][s]));
    });
  }

  static void multiply(const BlockProduct& product, const InputBlock* inputs, int64_t column, float* out,
                       uintptr_t upcoming) {
    multiply_half(product, inputs, column, out, upcoming);
    multiply_half(product, inputs, column + kPanel / 2, out, upcoming);
  }
};

}  // namespace
}  // namespace rushlight::kernels

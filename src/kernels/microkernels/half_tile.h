#pragma once

// The float tile for weights in float16. A line of their panel is as long as one of floats.

#include "kernels/microkernels/narrow_weights.h"

namespace rushlight::kernels {
namespace {

inline constexpr int kHalfLanes = 2 * kLanes;
inline constexpr int kHalfVectors = kHalfPanel / kHalfLanes;

/// `halves` are the tile's sums, as [row][kHalfPanel]. If one has overflowed, it does the tile again in
/// float32.
[[gnu::noinline]] inline void store_halves(const GemmTile& tile, const uint16_t* halves) {
  float sums[kGemmRows * kHalfPanel];
  Vec zero_if_finite{};
  for (int64_t i = 0; i < tile.row_count * kHalfPanel; i += kLanes) {
    const Vec sum = load_float16(halves + i);
    zero_if_finite = fma(sum, Vec{}, zero_if_finite);
    store(sums + i, sum);
  }
  if (sum_of_lanes(zero_if_finite) == 0) return store_rows(tile, sums, kHalfPanel);
  for (int64_t column = 0; column < tile.columns; column += kPanel) {
    GemmTile part = part_of(tile, 0, tile.row_count, column, kPanel);
    part.weights = static_cast<const uint16_t*>(tile.weights) + column;
    widening_gemm<Float16Lines>(part);
  }
}

template <int kRows>
void half_tile(const GemmTile& tile) {
  Halves sums[kRows][kHalfVectors]{};
  PanelWalk walk(tile);
  for (int64_t tap = 0; tap < tile.taps; ++tap) {
    const float* rows[kRows];
    RL_UNROLL for (int r = 0; r < kRows; ++r) rows[r] =
        static_cast<const float*>(tile.rows[tap * tile.tap_stride + r]) + tile.offset + tile.depth;
    const auto multiply = [&](auto lane, int r, int v, Halves x, Sums columns)
        __attribute__((always_inline)) {
      sums[r][v] = fma_lane<lane>(x, reinterpret_cast<Halves>(columns), sums[r][v]);
    };
    const auto prepare = [](Sums x) { return narrow(reinterpret_cast<Vec>(x)); };
    free_low_registers();
    int64_t k = multiply_by_lanes<kHalfVectors>(rows, tile.depth * kWordBytes, walk.weights, walk.upcoming,
                                                prepare, multiply) /
                -kWordBytes;
    for (walk.weights += (tile.depth + k) * kPanel; k != 0; ++k) {
      RL_UNROLL for (int r = 0; r < kRows; ++r) {
        const Halves x = narrow(splat(rows[r][k]));
        RL_UNROLL for (int v = 0; v < kHalfVectors; ++v)
            multiply(std::integral_constant<int, 0>(), r, v, x, load_as<Sums>(walk.vector(v)));
      }
      walk.advance<kRows, kHalfVectors>();
    }
  }

  uint16_t halves[kRows * kHalfPanel];
  RL_UNROLL for (int64_t i = 0; i < int64_t{kRows} * kHalfVectors; ++i)
      store_as(halves + i * kHalfLanes, sums[i / kHalfVectors][i % kHalfVectors]);
  store_halves(tile, halves);
}

inline void half_gemm(const GemmTile& tile) {
  call_variant<kGemmRows>(tile.row_count - 1, tile, [](auto number) { return half_tile<number + 1>; });
}

}  // namespace
}  // namespace rushlight::kernels

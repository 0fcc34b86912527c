#pragma once

// The float tile for weights in float16. A line of their panel is as long as one of floats.

#include "kernels/microkernels/gemm_tile.h"

namespace rushlight::kernels {
namespace {

template <int kRows>
void half_tile(const GemmTile& tile) {
  constexpr int kHalfLanes = 2 * kLanes;
  constexpr int kVectors = kHalfPanel / kHalfLanes;
  Halves sums[kRows][kVectors]{};
  PanelWalk walk(tile);
  for (int64_t tap = 0; tap < tile.taps; ++tap) {
    const float* rows[kRows];
    RL_UNROLL for (int r = 0; r < kRows; ++r) rows[r] =
        static_cast<const float*>(tile.rows[tap * tile.tap_stride + r]) + tile.offset + tile.depth;
    Halves x[kRows];
    int64_t k = -tile.depth;
    for (; k <= -kLanes; k += kLanes) {
      free_low_registers();
      RL_UNROLL for (int r = 0; r < kRows; ++r) x[r] = narrow(load(rows[r] + k));
      multiply_by_lanes<kLanes>(sums, x, walk);
    }
    for (; k != 0; ++k) {
      RL_UNROLL for (int r = 0; r < kRows; ++r) x[r] = narrow(splat(rows[r][k]));
      multiply_by_lanes<1>(sums, x, walk);
    }
  }

  uint16_t halves[kRows][kHalfPanel];
  RL_UNROLL for (int r = 0; r < kRows; ++r) {
    RL_UNROLL for (int v = 0; v < kVectors; ++v) store_as(&halves[r][v * kHalfLanes], sums[r][v]);
  }
  for_vectors(tile.columns, [&](int64_t column, auto lanes) {
    const Vec bias = tile.bias != nullptr ? lanes.read(tile.bias + column) : Vec{};
    for (int r = 0; r < kRows; ++r) {
      Vec y = load_float16(&halves[r][column]) + bias;
      if (tile.addend != nullptr) y += lanes.read(tile.addend + r * tile.addend_stride + column);
      lanes.write(tile.out + r * tile.out_stride + column, clamp(y, splat(tile.low), splat(tile.high)));
    }
  });
}

inline void half_gemm(const GemmTile& tile) {
  call_variant<kGemmRows>(tile.row_count - 1, tile, [](auto number) { return half_tile<number + 1>; });
}

}  // namespace
}  // namespace rushlight::kernels

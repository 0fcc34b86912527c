#pragma once

#include "kernels/simd/simd.h"
#include "kernels/tuned.h"

namespace rushlight::kernels {
namespace {

// Weights come from the second-level cache, faster than the CPU would ask for them by itself.
inline constexpr int64_t kAheadBytes = 6 * kPanel * sizeof(float);

template <int kRows, int kVectors, class LastLanes>
[[gnu::always_inline]] inline void store_tile(const GemmTile& tile, Vec (&sums)[kRows][kVectors],
                                              LastLanes last) {
  const auto read = [&](const float* row, int v) {
    return v + 1 < kVectors ? load(row + int64_t{v} * kLanes) : last.read(row + int64_t{v} * kLanes);
  };
  if (tile.bias != nullptr) {
    RL_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Vec bias = read(tile.bias, v);
      RL_UNROLL for (int r = 0; r < kRows; ++r) sums[r][v] += bias;
    }
  }
  if (const float* addend = tile.addend) {
    RL_UNROLL for (int r = 0; r < kRows; ++r) {
      RL_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] += read(addend + r * tile.addend_stride, v);
    }
  }
  // Clamping shares its ports with the multiplications, so it is skipped where it would do nothing.
  if (tile.low != -kInfinity) {
    const Vec low = splat(tile.low);
    RL_UNROLL for (int r = 0; r < kRows; ++r) {
      RL_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = at_least(sums[r][v], low);
    }
  }
  if (tile.high != kInfinity) {
    const Vec high = splat(tile.high);
    RL_UNROLL for (int r = 0; r < kRows; ++r) {
      RL_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = at_most(sums[r][v], high);
    }
  }
  float* out = tile.out;
  const int64_t out_stride = tile.out_stride;
  RL_UNROLL for (int r = 0; r < kRows; ++r) {
    float* row = out + r * out_stride;
    RL_UNROLL for (int v = 0; v + 1 < kVectors; ++v) store(row + int64_t{v} * kLanes, sums[r][v]);
    last.write(row + int64_t{kVectors - 1} * kLanes, sums[r][kVectors - 1]);
  }
}

template <int kRows, int kVectors>
void gemm_tile(const GemmTile& tile) {
  Vec sums[kRows][kVectors]{};
  const float* weights = tile.weights;
  const int64_t panel_stride = tile.panel_stride;
  uintptr_t upcoming = address_of(tile.prefetch);
  const int64_t step = tile.prefetch_step;
  const int64_t end = tile.offset + tile.depth;
  const void* const* pointers = tile.rows;
  int64_t taps = tile.taps;
  do {
    const float* rows[kRows];
    RL_UNROLL for (int r = 0; r < kRows; ++r) rows[r] = static_cast<const float*>(pointers[r]) + end;
    int64_t k = -tile.depth;
    do {
      Vec columns[kVectors];
      RL_UNROLL for (int v = 0; v < kVectors; ++v) {
        const float* from =
            weights + int64_t{v} * kLanes / kPanel * panel_stride + int64_t{v} * kLanes % kPanel;
        columns[v] = load(from);
        if (int64_t{v} * kLanes % kPanel == 0) prefetch<1>(address_of(from) + kAheadBytes);
      }
      prefetch<2>(upcoming);
      upcoming += step;
      RL_UNROLL for (int r = 0; r < kRows; ++r) {
        const Vec x = splat(rows[r][k]);
        RL_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = fma(x, columns[v], sums[r][v]);
      }
      weights += kPanel;
    } while (++k != 0);
    pointers += tile.tap_stride;
  } while (--taps != 0);

  const auto last = static_cast<int>(tile.columns - int64_t{kVectors - 1} * kLanes);
  if (last == kLanes) return store_tile(tile, sums, AllLanes{});
  store_tile(tile, sums, FirstLanes{last});
}

template <int kRows = kTileRows, int kVectors = kTileVectors>
constexpr void list_gemm_tiles(Tuned& tuned) {
  tuned.gemm[kRows - 1][kVectors - 1] = gemm_tile<kRows, kVectors>;
  if constexpr (kVectors > 1) {
    list_gemm_tiles<kRows, kVectors - 1>(tuned);
  } else if constexpr (kRows > 1) {
    list_gemm_tiles<kRows - 1>(tuned);
  }
}

}  // namespace
}  // namespace rushlight::kernels

#pragma once

#include "kernels/microkernel_operations.h"
#include "kernels/simd/simd.h"

namespace rushlight::kernels {
namespace {

inline constexpr int kGemmRows = 6;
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

/// Walks down the panels of a tile.
struct PanelWalk {
  const float* weights;
  int64_t panel_stride;
  uintptr_t upcoming;
  int64_t step;

  explicit PanelWalk(const GemmTile& tile)
      : weights(static_cast<const float*>(tile.weights)),
        panel_stride(tile.panel_stride),
        upcoming(address_of(tile.prefetch)),
        step(tile.prefetch_step) {}

  const float* vector(int64_t number) const {
    return weights + number * kLanes / kPanel * panel_stride + number * kLanes % kPanel;
  }

  template <int kRows, int kVectors>
  [[gnu::always_inline]] void advance() {
    // Arm's cores follow one stream by themselves.
    RL_UNROLL for (int v = 0; v < (kMultiplier == Multiplier::kBroadcast ? kVectors : 0); ++v) {
      if (int64_t{v} * kLanes % kPanel == 0) prefetch<1>(address_of(vector(v)) + kAheadBytes);
    }
    // One row uses weights as fast as memory gives them.
    if (kRows > 1) prefetch<2>(upcoming);
    upcoming += step;
    weights += kPanel;
  }
};

/// Multiplies one line of weights for each lane of the inputs.
template <int kDepth, int kRows, int kVectors, class V>
[[gnu::always_inline]] inline void multiply_by_lanes(V (&sums)[kRows][kVectors], const V (&x)[kRows],
                                                     PanelWalk& walk) {
  for_constants<kDepth>([&](auto lane) __attribute__((always_inline)) {
    RL_UNROLL for (int v = 0; v < kVectors; ++v) {
      const auto columns = load_as<V>(walk.vector(v));
      RL_UNROLL for (int r = 0; r < kRows; ++r) sums[r][v] = fma_lane<lane>(x[r], columns, sums[r][v]);
    }
    walk.advance<kRows, kVectors>();
  });
}

template <int kRows>
inline bool all_point_to(const void* const* pointers, const void* target) {
  bool do_all = true;
  RL_UNROLL for (int r = 0; r < kRows; ++r) do_all &= pointers[r] == target;
  return do_all;
}

template <int kRows, int kVectors>
void gemm_tile(const GemmTile& tile) {
  Vec sums[kRows][kVectors]{};
  PanelWalk walk(tile);
  const int64_t end = tile.offset + tile.depth;
  const void* const* pointers = tile.rows;
  int64_t taps = tile.taps;
  do {
    if (tile.zeros != nullptr && all_point_to<kRows>(pointers, tile.zeros)) {
      walk.weights += tile.depth * kPanel;
      continue;
    }
    const float* rows[kRows];
    RL_UNROLL for (int r = 0; r < kRows; ++r) rows[r] = static_cast<const float*>(pointers[r]) + end;
    int64_t k = -tile.depth;
    if constexpr (kMultiplier == Multiplier::kByLane) {
      for (; k <= -kLanes; k += kLanes) {
        Vec x[kRows];
        RL_UNROLL for (int r = 0; r < kRows; ++r) x[r] = load(rows[r] + k);
        multiply_by_lanes<kLanes>(sums, x, walk);
      }
      if (k == 0) continue;
    }
    do {
      Vec columns[kVectors];
      RL_UNROLL for (int v = 0; v < kVectors; ++v) columns[v] = load(walk.vector(v));
      walk.advance<kRows, kVectors>();
      RL_UNROLL for (int r = 0; r < kRows; ++r) {
        const Vec x = splat(rows[r][k]);
        RL_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = fma(x, columns[v], sums[r][v]);
      }
    } while (++k != 0);
  } while (pointers += tile.tap_stride, --taps != 0);

  const auto last = static_cast<int>(tile.columns - int64_t{kVectors - 1} * kLanes);
  if (last == kLanes) return store_tile(tile, sums, AllLanes{});
  store_tile(tile, sums, FirstLanes{last});
}

inline void gemm(const GemmTile& tile) {
  call_variant<kGemmRows * kTileVectors>(
      (tile.row_count - 1) * kTileVectors + (tile.columns - 1) / kLanes, tile,
      [](auto number) { return gemm_tile<number / kTileVectors + 1, number % kTileVectors + 1>; });
}

}  // namespace
}  // namespace rushlight::kernels

#pragma once

#include "kernels/microkernels/lane_products.h"

namespace rushlight::kernels {
namespace {

inline constexpr int kGemmRows = 6;
inline constexpr int64_t kWordBytes = sizeof(float);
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

/// As `store_tile`, for sums in memory. The tiles that end with it are a fraction of the size.
[[gnu::noinline]] inline void store_rows(const GemmTile& arguments, const float* sums, int64_t stride) {
  const GemmTile tile = arguments;
  for_vectors(tile.columns, [&](int64_t column, auto lanes) {
    for (int64_t r = 0; r < tile.row_count; ++r) {
      Vec y = load(sums + r * stride + column);
      if (tile.bias != nullptr) y += lanes.read(tile.bias + column);
      if (tile.addend != nullptr) y += lanes.read(tile.addend + r * tile.addend_stride + column);
      lanes.write(tile.out + r * tile.out_stride + column, clamp(y, splat(tile.low), splat(tile.high)));
    }
  });
}

/// The tile for some of another's results.
inline GemmTile part_of(GemmTile tile, int64_t row, int64_t rows, int64_t column, int64_t columns) {
  tile.rows += row;
  tile.row_count = rows < tile.row_count - row ? rows : tile.row_count - row;
  tile.columns = columns < tile.columns - column ? columns : tile.columns - column;
  tile.out += row * tile.out_stride + column;
  if (tile.bias != nullptr) tile.bias += column;
  if (tile.addend != nullptr) tile.addend += row * tile.addend_stride + column;
  return tile;
}

/// How a tile multiplies its words.
struct FloatProducts {
  static Vec add(Vec x, Vec weights, Vec sums) { return fma(x, weights, sums); }
  template <int kLane, class V>
  static V add_lane(V x, V weights, V sums) {
    return fma_lane<kLane>(x, weights, sums);
  }
};

/// Walks down the panels of a tile.
struct PanelWalk {
  const float* weights;
  int64_t panel_stride;
  Prefetcher upcoming;

  explicit PanelWalk(const GemmTile& tile)
      : weights(static_cast<const float*>(tile.weights)),
        panel_stride(tile.panel_stride),
        upcoming{address_of(tile.prefetch), static_cast<uintptr_t>(tile.prefetch_step)} {}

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
    if (kRows > 1) upcoming.advance();
    weights += kPanel;
  }
};

template <int kRows>
inline bool all_point_to(const void* const* pointers, const void* target) {
  bool do_all = true;
  RL_UNROLL for (int r = 0; r < kRows; ++r) do_all &= pointers[r] == target;
  return do_all;
}

#ifdef __wasm__
inline constexpr int kStepsAtOnce = 4;

/// An address in WebAssembly is one register and a constant, so each row's is made once for several steps.
template <int kRows, int kVectors>
[[gnu::always_inline]] inline void add_steps(Vec (&sums)[kRows][kVectors], const float* const (&rows)[kRows],
                                             int64_t k, PanelWalk& walk) {
  const float* weights = in_order(walk.weights);
  const float* starts[kRows];
  RL_UNROLL for (int r = 0; r < kRows; ++r) starts[r] = in_order(rows[r] + k);
  RL_UNROLL for (int step = 0; step < kStepsAtOnce; ++step) {
    Vec columns[kVectors];
    RL_UNROLL for (int v = 0; v < kVectors; ++v) columns[v] = load(weights + step * kPanel + v * kLanes);
    RL_UNROLL for (int r = 0; r < kRows; ++r) {
      const Vec x = splat(starts[r][step]);
      RL_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = fma(x, columns[v], sums[r][v]);
    }
  }
  walk.weights += kStepsAtOnce * kPanel;
}
#endif

template <int kRows, int kVectors, class Products = FloatProducts>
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
      const auto multiply = [&](auto lane, int r, int v, Vec x, Sums columns) __attribute__((always_inline)) {
        sums[r][v] = Products::template add_lane<lane>(x, reinterpret_cast<Vec>(columns), sums[r][v]);
      };
      k = multiply_by_lanes<kVectors>(
              rows, tile.depth * kWordBytes, walk.weights, walk.upcoming,
              [](Sums x) { return reinterpret_cast<Vec>(x); }, multiply) /
          -kWordBytes;
      walk.weights += (tile.depth + k) * kPanel;
      if (k == 0) continue;
    }
#ifdef __wasm__
    for (; k <= -kStepsAtOnce; k += kStepsAtOnce) add_steps(sums, rows, k, walk);
    if (k == 0) continue;
#endif
    do {
      Vec columns[kVectors];
      RL_UNROLL for (int v = 0; v < kVectors; ++v) columns[v] = load(walk.vector(v));
      walk.advance<kRows, kVectors>();
      RL_UNROLL for (int r = 0; r < kRows; ++r) {
        const Vec x = splat(rows[r][k]);
        RL_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = Products::add(x, columns[v], sums[r][v]);
      }
    } while (++k != 0);
  } while (pointers += tile.tap_stride, --taps != 0);

  const auto last = static_cast<int>(tile.columns - int64_t{kVectors - 1} * kLanes);
  if (last == kLanes) return store_tile(tile, sums, AllLanes{});
  store_tile(tile, sums, FirstLanes{last});
}

template <class Products, int kRows = kGemmRows, int kVectors = kTileVectors>
void gemm(const GemmTile& tile) {
  call_variant<kRows * kVectors>(
      (tile.row_count - 1) * kVectors + (tile.columns - 1) / kLanes, tile,
      [](auto number) { return gemm_tile<number / kVectors + 1, number % kVectors + 1, Products>; });
}

/// A burst of loads needs a register for each, which leaves room for half of a panel at a time.
inline constexpr int kFloatRows = kLoadsInBursts ? 8 : kGemmRows;

template <class Products = FloatProducts>
void float_gemm(const GemmTile& tile) {
  if constexpr (kLoadsInBursts) {
    constexpr int64_t kColumns = kPanel / 2;
    for (int64_t column = 0; column < tile.columns; column += kColumns) {
      GemmTile half = part_of(tile, 0, tile.row_count, column, kColumns);
      half.weights = static_cast<const float*>(tile.weights) + column;
      gemm<Products, kFloatRows, kTileVectors / 2>(half);
    }
  } else {
    gemm<Products>(tile);
  }
}

}  // namespace
}  // namespace rushlight::kernels

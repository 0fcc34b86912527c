#pragma once

// Products in float32 with weights that are stored narrower. Few rows widen them in registers, and many rows
// share a widened copy.

#include "kernels/microkernels/gemm_tile.h"

namespace rushlight::kernels {
namespace {

// Each of these reads the weights at one `place` of a line, for the columns from `column` on.

struct Float16Lines {
  static constexpr int kDepth = 1;
  static constexpr int64_t kColumns = kHalfPanel;
  static Vec read(const std::byte* line, int64_t column, int /*place*/) {
    return load_float16(reinterpret_cast<const uint16_t*>(line) + column);
  }
};

struct Bfloat16Lines {
  static constexpr int kDepth = 2;
  static constexpr int64_t kColumns = kPanel;
  static Vec read(const std::byte* line, int64_t column, int place) {
    const auto pairs = load_as<Sums>(line + 4 * column);
    return reinterpret_cast<Vec>(place == 0 ? pairs << 16 : pairs & 0xffff0000);
  }
};

template <int kBits>
struct IntegerLines {
  static constexpr int kDepth = 32 / kBits;
  static Vec read(const std::byte* line, int64_t column, int place) {
    const auto words = load_as<Sums>(line + 4 * column);
    if constexpr (kBits == 8) return to_floats(reinterpret_cast<IntVec>(words << (24 - 8 * place)) >> 24);
    return to_floats(reinterpret_cast<IntVec>(words >> (place % 4 * 8 + place / 4 * 4) & 15) - kNibbleOffset);
  }
};

template <class Lines>
void widen(const NarrowLines& arguments) {
  constexpr int kVectors = kPanel / kLanes;
  constexpr bool kIsScaled = Lines::kDepth > 2;
  const NarrowLines w = arguments;
  Vec scales[kVectors]{};
  Vec zero_points[kVectors]{};
  RL_UNROLL for (int64_t v = 0; kIsScaled && v < kVectors; ++v) {
    scales[v] = load(w.scales + v * kLanes);
    if (w.zero_points != nullptr) zero_points[v] = load(w.zero_points + v * kLanes);
  }
  float* out = w.out;
  const auto write = [&](const std::byte* line, int place) __attribute__((always_inline)) {
    RL_UNROLL for (int64_t v = 0; v < kVectors; ++v, out += kLanes) {
      const Vec x = Lines::read(line, v * kLanes, place);
      store(out, kIsScaled ? (x - zero_points[v]) * scales[v] : x);
    }
  };
  for (int64_t k = w.first, end = w.first + w.count; k < end;) {
    const std::byte* line = w.lines + k / Lines::kDepth * kLineBytes;
    if (k % Lines::kDepth != 0 || k + Lines::kDepth > end) {
      write(line, static_cast<int>(k++ % Lines::kDepth));
      continue;
    }
    RL_UNROLL for (int place = 0; place < Lines::kDepth; ++place) write(line, place);
    k += Lines::kDepth;
  }
}

/// It is always of the full width, since it is for rows so few that they wait for memory or for their sums.
template <class Lines, int kRows>
void widening_tile(const GemmTile& tile) {
  Vec sums[kRows][kTileVectors]{};
  const auto* line = static_cast<const std::byte*>(tile.weights);
  // Vectors past the last column repeat the first panel.
  int64_t panels[kTileVectors];
  RL_UNROLL for (int64_t v = 0; v < kTileVectors; ++v) {
    const int64_t first = v * kLanes / Lines::kColumns * Lines::kColumns;
    panels[v] = first < tile.columns || first == 0 ? first / Lines::kColumns * tile.panel_stride * 4 : 0;
  }
  uintptr_t upcoming = address_of(tile.prefetch);
  const int64_t step = tile.prefetch_step * Lines::kDepth;
  const void* const* pointers = tile.rows;
  for (int64_t tap = 0; tap < tile.taps; ++tap, pointers += tile.tap_stride) {
    if (tile.zeros != nullptr && all_point_to<kRows>(pointers, tile.zeros)) {
      line += tile.depth / Lines::kDepth * kLineBytes;
      continue;
    }
    const float* rows[kRows];
    RL_UNROLL for (int r = 0; r < kRows; ++r) rows[r] =
        static_cast<const float*>(pointers[r]) + tile.offset + tile.depth;
    int64_t k = -tile.depth;
    do {
      RL_UNROLL for (int64_t v = 0; v < kTileVectors; ++v) {
        if (v * kLanes % Lines::kColumns == 0) prefetch<1>(address_of(line + panels[v]) + kAheadBytes);
      }
      if (kRows > 1) prefetch<2>(upcoming);
      upcoming += step;
      RL_UNROLL for (int place = 0; place < Lines::kDepth; ++place) {
        Vec columns[kTileVectors];
        RL_UNROLL for (int64_t v = 0; v < kTileVectors; ++v) columns[v] =
            Lines::read(line + panels[v], v * kLanes % Lines::kColumns, place);
        RL_UNROLL for (int r = 0; r < kRows; ++r) {
          const Vec x = splat(rows[r][k + place]);
          RL_UNROLL for (int v = 0; v < kTileVectors; ++v) sums[r][v] = fma(x, columns[v], sums[r][v]);
        }
        // Left alone, GCC keeps the words for the next place, and spills the sums.
        asm volatile("" : "+r"(line));
        RL_UNROLL for (auto& row : sums) {
          RL_UNROLL for (Vec& sum : row) {
            auto bits = reinterpret_cast<Sums>(sum);
            keep_in_register(bits);
            sum = reinterpret_cast<Vec>(bits);
          }
        }
      }
      line += kLineBytes;
    } while ((k += Lines::kDepth) != 0);
  }
  float done[kRows * kTileVectors * kLanes];
  RL_UNROLL for (int64_t i = 0; i < int64_t{kRows} * kTileVectors; ++i)
      store(done + i * kLanes, sums[i / kTileVectors][i % kTileVectors]);
  store_rows(tile, done, int64_t{kTileVectors} * kLanes);
}

template <class Lines>
void widening_gemm(const GemmTile& tile) {
  call_variant<kGemmRows>(tile.row_count - 1, tile,
                          [](auto number) { return widening_tile<Lines, number + 1>; });
}

}  // namespace
}  // namespace rushlight::kernels

#pragma once

// Products in bfloat16. A word holds two neighbours in depth, so the tile is the float one with another
// instruction.

#include "kernels/microkernels/gemm_tile.h"

namespace rushlight::kernels {
namespace {

struct PairProducts {
  static Vec add(Vec x, Vec weights, Vec sums) { return add_pairs(x, weights, sums); }
  template <int kLane, class V>
  static V add_lane(V x, V weights, V sums) {
    return add_pairs_lane<kLane>(x, weights, sums);
  }
};

inline void pair_rows(const PairedRows& arguments) {
  constexpr int64_t kStep = int64_t{2} * kLanes;
  const PairedRows p = arguments;
  const int rest = static_cast<int>(p.depth % kStep);
  for (int64_t row = 0; row < p.row_count; ++row) {
    const float* x = static_cast<const float*>(p.rows[row]) + p.offset;
    auto* out = reinterpret_cast<float*>(p.out + row * p.out_stride);
    for (const float* end = x + (p.depth - rest); x != end; x += kStep, out += kLanes)
      store(out, to_pairs(load(x), load(x + kLanes)));
    if (rest == 0) continue;
    const Vec first = rest < kLanes ? load_first(x, rest) : load(x);
    const Vec second = rest > kLanes ? load_first(x + kLanes, rest - kLanes) : Vec{};
    store_first(out, to_pairs(first, second), (rest + 1) / 2);
  }
}

/// Takes lanes from the two in turn, from `kFirst` on.
template <int kFirst, int... kLane>
inline Vec alternate(Vec a, Vec b, std::integer_sequence<int, kLane...> /*lanes*/) {
  return __builtin_shufflevector(a, b, (kFirst + kLane / 2 + kLane % 2 * kLanes)...);
}

inline void pair_lines(const float* lines, int64_t count, uint32_t* out) {
  constexpr auto kAll = std::make_integer_sequence<int, kLanes>();
  for (int64_t k = 0; k < count; k += 2, lines += 2 * kPanel, out += kPanel) {
    RL_UNROLL for (int64_t column = 0; column < kPanel; column += kLanes) {
      const Vec a = load(lines + column);
      const Vec b = k + 1 < count ? load(lines + kPanel + column) : Vec{};
      store_as(out + column, to_pairs(alternate<0>(a, b, kAll), alternate<kLanes / 2>(a, b, kAll)));
    }
  }
}

#ifdef __aarch64__
/// Whole panels, with an instruction that multiplies 2 x 4 numbers by 4 x 2. It rounds as two of the other
/// do.
template <int kRows>
void pair_matrix_tile(const GemmTile& tile) {
  constexpr int kPairs = (kRows + 1) / 2;
  Vec squares[kPairs][kPanel / 2]{};
  const auto* weights = static_cast<const float*>(tile.weights);
  const auto multiply = [&](const Vec(&x)[kPairs], auto has_second) __attribute__((always_inline)) {
    RL_UNROLL for (int64_t v = 0; v < kTileVectors; ++v) {
      const Vec a = load(weights + v * kLanes);
      const Vec b = has_second ? load(weights + kPanel + v * kLanes) : Vec{};
      const Vec columns[] = {vzip1q_f32(a, b), vzip2q_f32(a, b)};
      RL_UNROLL for (int i = 0; i < 2 * kPairs; ++i) squares[i / 2][2 * v + i % 2] =
          add_pair_matrices(squares[i / 2][2 * v + i % 2], x[i / 2], columns[i % 2]);
    }
    weights += (has_second ? 2 : 1) * kPanel;
  };
  const int64_t whole = tile.depth / 2 * 2;
  for (int64_t tap = 0; tap < tile.taps; ++tap) {
    const float* rows[2 * kPairs];
    RL_UNROLL for (int r = 0; r < 2 * kPairs; ++r) rows[r] =
        static_cast<const float*>(tile.rows[tap * tile.tap_stride + (r < kRows ? r : 0)]) + tile.offset +
        whole;
    Vec x[kPairs];
    for (int64_t k = -whole; k != 0; k += 2) {
      RL_UNROLL for (int p = 0; p < kPairs; ++p) x[p] =
          vcombine_f32(vld1_f32(rows[2 * p] + k), vld1_f32(rows[2 * p + 1] + k));
      multiply(x, std::true_type());
    }
    if (whole == tile.depth) continue;
    RL_UNROLL for (int p = 0; p < kPairs; ++p) x[p] = Vec{*rows[2 * p], 0, *rows[2 * p + 1], 0};
    multiply(x, std::false_type());
  }
  Vec sums[kRows][kTileVectors];
  RL_UNROLL for (int r = 0; r < kRows; ++r) {
    RL_UNROLL for (int v = 0; v < kTileVectors; ++v) {
      const auto left = reinterpret_cast<Sums>(squares[r / 2][2 * v]);
      const auto right = reinterpret_cast<Sums>(squares[r / 2][2 * v + 1]);
      sums[r][v] =
          reinterpret_cast<Vec>(r % 2 == 0 ? join_halves<0>(left, right) : join_halves<1>(left, right));
    }
  }
  store_tile(tile, sums, AllLanes{});
}

inline void pair_gemm(const GemmTile& tile) {
  constexpr int kLeastRows = 4;
  if (tile.row_count < kLeastRows || tile.columns < kPanel) return gemm<PairProducts>(tile);
  call_variant<kGemmRows - kLeastRows + 1>(tile.row_count - kLeastRows, tile,
                                           [](auto number) { return pair_matrix_tile<number + kLeastRows>; });
}
#else
inline void pair_gemm(const GemmTile& tile) { gemm<PairProducts>(tile); }
#endif

}  // namespace
}  // namespace rushlight::kernels

#pragma once

#include "kernels/microkernels/winograd_points.h"

namespace rushlight::kernels {
namespace {

inline constexpr int kPoints = kWinogradPoints;
inline constexpr int kWinogradPanels = kTileVectors * kLanes > kPanel ? kTileVectors* kLanes / kPanel : 1;

/// Whether each of the four pixels that follow a tile's own has a fair share of the transformed `energy`.
/// This settles nearly all tiles, and `Winograd::is_even` looks closer at the rest.
inline bool is_plainly_even(const WinogradInputs& w, Vec energy) {
  // Noise has about 600, and the smooth maps of a trained network less.
  constexpr float kPlainSpread = 8192;
  Vec witnesses[4]{};
  for_vectors(w.channels, [&](int64_t channel, auto lanes) {
    RL_UNROLL for (int i = 0; i < 4; ++i) {
      const Vec x = lanes.read(static_cast<const float*>(w.pixels[kPoints * kPoints + i]) + channel);
      witnesses[i] = fma(x, x, witnesses[i]);
    }
  });
  // The least of each lane bounds the least of the sums from below, with one sum across lanes.
  const Vec least = at_most(at_most(witnesses[0], witnesses[1]), at_most(witnesses[2], witnesses[3]));
  const float room = sum_of_lanes(least * kPlainSpread - energy);
  if (room >= 0) return room < kInfinity;
  const float needed = sum_of_lanes(energy) / kPlainSpread;
  bool is_even = needed < kInfinity;
  RL_UNROLL for (const Vec witness : witnesses) is_even &= sum_of_lanes(witness) >= needed;
  return is_even;
}

template <class P>
bool winograd_inputs(const WinogradInputs& arguments) {
  const WinogradInputs w = arguments;

  constexpr bool kRounds = P::kChannelsPerWord == 1;
  Vec energy{};
  for_vectors(w.channels / P::kChannelsPerWord, [&](int64_t word, auto lanes) {
    typename P::Input d[kPoints * kPoints];
    RL_UNROLL for (int x = 0; x < kPoints; ++x) {
      RL_UNROLL for (int y = 0; y < kPoints; ++y) d[y * kPoints + x] =
          P::read_inputs(w.pixels[y * kPoints + x], word, lanes, w.zero_point);
      transform_inputs<P, kPoints>(&d[x]);
    }
    uint32_t* to = w.out + word / kWinogradLine * w.line_stride + word % kWinogradLine;
    RL_UNROLL for (int y = 0; y < kPoints; ++y) {
      auto* row = &d[y * kPoints];
      transform_inputs<P, 1>(row);
      RL_UNROLL for (int x = 0; x < kPoints; ++x, to += w.point_stride) store_as(to, row[x]);
      // Each input goes into a corner, and no outliers of one size cancel in all of these nine points.
      if constexpr (kRounds) {
        if (y <= 1 || y == kPoints - 1)
          energy += fma(row[0], row[0], fma(row[1], row[1], row[kPoints - 1] * row[kPoints - 1]));
      }
    }
  });
  return !kRounds || is_plainly_even(w, energy);
}

template <class P, int kRow>
void transform_weights(const WinogradWeights& arguments) {
  const WinogradWeights w = arguments;
  const std::byte* line = w.weights;
  for (int64_t word = 0; word < w.words; word += P::kWordsPerLine, line += kLineBytes) {
    for (int64_t column = 0; column < kPanel; column += kLanes) {
      RL_UNROLL for (int part = 0; part < P::kWordsPerLine; ++part) {
        const auto tap = [&](int number) {
          return P::read_weights(line + column * sizeof(float) + number * w.tap_bytes, part);
        };
        typename P::Input g[3];
        RL_UNROLL for (int x = 0; x < 3; ++x) g[x] = weight_at<P>(kRow, tap(x), tap(3 + x), tap(6 + x));
        uint32_t* to = w.out + (word + part) * kPanel + column;
        RL_UNROLL for (int x = 0; x < kPoints; ++x)
            store_as(to + x * w.point_stride, weight_at<P>(x, g[0], g[1], g[2]));
      }
    }
  }
}

template <class P>
void winograd_weights(const WinogradWeights& w) {
  call_variant<kPoints>(w.row, w, [](auto row) { return transform_weights<P, row>; });
}

/// For `kRows` tiles from `tile` on.
template <class P, int kRows, int kVectors>
[[gnu::always_inline]] inline void multiply_tiles(const WinogradProducts& w, int64_t tile,
                                                  uintptr_t& upcoming, int64_t step) {
  uint32_t* products = w.products + tile * kVectors * kLanes;
  typename P::Sum sums[kRows * kVectors]{};
  if (w.adds) {
    RL_UNROLL for (int64_t i = 0; i < int64_t{kRows} * kVectors; ++i) sums[i] =
        load_as<typename P::Sum>(products + i * kLanes);
  }
  const uint32_t* weights = w.weights;
  const uint32_t* line = w.inputs + tile * kWinogradLine;
  for (int64_t left = w.words; left > 0; left -= kWinogradLine, line += w.line_stride) {
    for (const uintptr_t last = upcoming + step; upcoming != last; upcoming += kLineBytes)
      prefetch<2>(upcoming);
    const uint32_t* x = line;
    const uint32_t* end = line + (left < kWinogradLine ? left : kWinogradLine);
    RL_UNROLL for (int64_t r = 0; r < kRows; ++r) prefetch<1>(address_of(line + (kRows + r) * kWinogradLine));
    do {
      typename P::Input columns[kVectors];
      RL_UNROLL for (int64_t v = 0; v < kVectors; ++v) columns[v] =
          load_as<typename P::Input>(weights + v * kLanes / kPanel * w.panel_stride + v * kLanes % kPanel);
      RL_UNROLL for (int64_t r = 0; r < kRows; ++r) {
        RL_UNROLL for (int v = 0; v < kVectors; ++v) sums[r * kVectors + v] =
            P::multiply_add(x[r * kWinogradLine], columns[v], sums[r * kVectors + v]);
      }
      weights += kPanel;
    } while (++x != end);
  }
  RL_UNROLL for (int64_t i = 0; i < int64_t{kRows} * kVectors; ++i) store_as(products + i * kLanes, sums[i]);
}

template <class P, int kPanels>
[[gnu::noinline]] void multiply_point(const WinogradProducts& arguments) {
  const WinogradProducts w = arguments;
  constexpr int kVectors = kPanels * kPanel / kLanes;
  // As many sums as a tile of the GEMM has.
  constexpr int kMostRows = 6 * kTileVectors / kVectors / 2 * 2;
  constexpr int kRows = kMostRows < 12 ? kMostRows : 12;
  uintptr_t upcoming = address_of(w.upcoming);
  const auto rounds =
      static_cast<uint32_t>((w.tiles + kRows - 1) / kRows * ((w.words + kWinogradLine - 1) / kWinogradLine));
  const int64_t step =
      (static_cast<uint32_t>(w.upcoming_bytes / kLineBytes) + rounds - 1) / rounds * kLineBytes;
  int64_t tile = 0;
  for (; tile + kRows <= w.tiles; tile += kRows) multiply_tiles<P, kRows, kVectors>(w, tile, upcoming, step);
  if constexpr (kRows > 4) {
    for (; tile + 4 <= w.tiles; tile += 4) multiply_tiles<P, 4, kVectors>(w, tile, upcoming, step);
  }
  if (kRows > 2 && tile < w.tiles) multiply_tiles<P, 2, kVectors>(w, tile, upcoming, step);
}

template <class P>
void winograd_products(const WinogradProducts& w) {
  call_variant<kWinogradPanels>(w.panels - 1, w, [](auto number) { return multiply_point<P, number + 1>; });
}

template <class P>
void winograd_results(const WinogradResults& arguments, const Epilogue& epilogue) {
  const WinogradResults w = arguments;
  const Epilogue e = epilogue;
  for_vectors(w.columns, [&](int64_t column, auto lanes) {
    typename P::Sum m[kWinogradTile][kPoints];
    RL_UNROLL for (int x = 0; x < kPoints; ++x) {
      typename P::Sum line[kPoints];
      RL_UNROLL for (int y = 0; y < kPoints; ++y) line[y] =
          load_as<typename P::Sum>(w.products + (y * kPoints + x) * w.point_stride + column);
      transform_products<P>(line);
      RL_UNROLL for (int y = 0; y < kWinogradTile; ++y) m[y][x] = line[y];
    }
    const auto finish = P::finisher(w, e, w.first_column + column, lanes);
    for (int64_t y = 0; y < w.height; ++y) {
      typename P::Sum line[kPoints];
      RL_UNROLL for (int x = 0; x < kPoints; ++x) line[x] = m[y][x];
      transform_products<P>(line);
      RL_UNROLL for (int x = 0; x < kWinogradTile; ++x) {
        if (x < w.width)
          finish(line[x], w.first_pixel + y * w.row_step + x * w.column_step,
                 (y * kWinogradTile + x) * kWinogradPanels * kPanel + column);
      }
    }
  });
}

}  // namespace
}  // namespace rushlight::kernels

#pragma once

#include "kernels/microkernels/winograd_points.h"

namespace rushlight::kernels {
namespace {

inline constexpr int kPoints = kWinogradPoints;
// So narrow a block keeps a row of transformed weights in the first-level cache. Sums of several points then
// fill the registers.
inline constexpr int64_t kWinogradPanels = kLanes == kPanel ? 2 : 1;
inline constexpr int64_t kWinogradColumns = kWinogradPanels * kPanel;
inline constexpr int kWinogradVectors = kWinogradColumns / kLanes;
inline constexpr int kPointsAtOnce = kLanes == kPanel ? 3 : 1;
inline constexpr bool kHoldsLoneRow = kLanes == kPanel;
inline constexpr int64_t kLineBytes = kPanel * sizeof(float);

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
  constexpr int64_t kPointStride = kWinogradGroup * kWinogradChunk;
  const int64_t row_stride = w.groups * kPoints * kPointStride;
  constexpr bool kRounds = P::kChannelsPerWord == 1;
  Vec energy{};
  for_vectors(w.channels / P::kChannelsPerWord, [&](int64_t word, auto lanes) {
    typename P::Input d[kPoints * kPoints];
    RL_UNROLL for (int x = 0; x < kPoints; ++x) {
      RL_UNROLL for (int y = 0; y < kPoints; ++y) d[y * kPoints + x] =
          P::read_inputs(w.pixels[y * kPoints + x], word, lanes, w.zero_point);
      transform_inputs<P, kPoints>(&d[x]);
    }
    uint32_t* to = w.out + word / kWinogradChunk * kPoints * row_stride + word % kWinogradChunk;
    RL_UNROLL for (int y = 0; y < kPoints; ++y) {
      auto* row = &d[y * kPoints];
      transform_inputs<P, 1>(row);
      RL_UNROLL for (int x = 0; x < kPoints; ++x) store_as(to + y * row_stride + x * kPointStride, row[x]);
      // Each input goes into a corner, and no outliers of one size cancel in all of these nine points.
      if constexpr (kRounds) {
        if (y <= 1 || y == kPoints - 1)
          energy += fma(row[0], row[0], fma(row[1], row[1], row[kPoints - 1] * row[kPoints - 1]));
      }
    }
  });
  return !kRounds || is_plainly_even(w, energy);
}

inline const std::byte* line_of(const WinogradProducts& w, int64_t column) {
  return w.weights + column / kPanel * w.panel_bytes + column % kPanel * sizeof(float);
}

inline void fetch_upcoming(const WinogradProducts& w, uintptr_t& upcoming, int64_t step) {
  RL_UNROLL for (int panel = 0; panel < kWinogradPanels; ++panel)
      prefetch<2>(upcoming + panel * w.panel_bytes);
  upcoming += step;
}

/// Calls `use(point, weights)` along one row of points.
template <class P, int kRow, class Use>
[[gnu::always_inline]] inline void for_weights(const std::byte* line, int64_t tap_bytes, int part, Use use) {
  typename P::Input g[3];
  const auto tap = [&](int number) { return P::read_weights(line + number * tap_bytes, part); };
  RL_UNROLL for (int x = 0; x < 3; ++x) g[x] = weight_at<P>(kRow, tap(x), tap(3 + x), tap(6 + x));
  RL_UNROLL for (int x = 0; x < kPoints; ++x) use(x, weight_at<P>(x, g[0], g[1], g[2]));
}

/// Writes [word][point][column].
template <class P, int kRow = 0>
void transform_weights(const WinogradProducts& arguments, int row) {
  if constexpr (kRow + 1 < kPoints) {
    if (row != kRow) return transform_weights<P, kRow + 1>(arguments, row);
  }
  const WinogradProducts w = arguments;
  for (int64_t column = 0; column < kWinogradColumns; column += kLanes) {
    const std::byte* line = line_of(w, column);
    for (int64_t word = 0; word < w.words; word += P::kWordsPerLine, line += kLineBytes) {
      RL_UNROLL for (int part = 0; part < P::kWordsPerLine; ++part) {
        for_weights<P, kRow>(line, w.tap_bytes, part, [&](int point, auto weights) {
          store_as(w.transformed + ((word + part) * kPoints + point) * kWinogradColumns + column, weights);
        });
      }
    }
  }
}

/// For a few points of one group. The next call's inputs and products follow these.
template <class P>
[[gnu::always_inline]] inline void multiply_points(const WinogradProducts& w, const uint32_t* weights,
                                                   uintptr_t upcoming, int64_t step) {
  constexpr int64_t kRows = kPointsAtOnce * kWinogradGroup;
  typename P::Sum sums[kRows][kWinogradVectors]{};
  if (w.adds) {
    RL_UNROLL for (int64_t r = 0; r < kRows; ++r) {
      RL_UNROLL for (int64_t v = 0; v < kWinogradVectors; ++v) sums[r][v] =
          load_as<typename P::Sum>(w.products + r * kWinogradColumns + v * kLanes);
    }
  }
  uintptr_t next_inputs = address_of(w.inputs + kRows * kWinogradChunk);

  const uintptr_t to_products = address_of(w.products + kRows * kWinogradColumns) - next_inputs;
  const uint32_t* x = w.inputs;
  do {
    RL_UNROLL for (int64_t point = 0; point < kPointsAtOnce; ++point) {
      typename P::Input columns[kWinogradVectors];
      RL_UNROLL for (int64_t v = 0; v < kWinogradVectors; ++v) columns[v] =
          load_as<typename P::Input>(weights + point * kWinogradColumns + v * kLanes);
      RL_UNROLL for (int64_t r = point * kWinogradGroup; r < (point + 1) * kWinogradGroup; ++r) {
        RL_UNROLL for (int v = 0; v < kWinogradVectors; ++v) sums[r][v] =
            P::multiply_add(x[r * kWinogradChunk], columns[v], sums[r][v]);
      }
    }
    if constexpr (kPointsAtOnce > 1) {
      prefetch<1>(next_inputs);
      prefetch<1>(next_inputs + to_products);
      next_inputs += kRows * sizeof(float);
    }
    fetch_upcoming(w, upcoming, step);
    weights += kPoints * kWinogradColumns;
  } while (++x != w.inputs + w.words);
  RL_UNROLL for (int64_t r = 0; r < kRows; ++r) {
    RL_UNROLL for (int64_t v = 0; v < kWinogradVectors; ++v)
        store_as(w.products + r * kWinogradColumns + v * kLanes, sums[r][v]);
  }
}

/// The same for a whole row of points of a lone group, and one vector of columns. Each transformed weight is
/// used so few times that it is not worth storing.
template <class P, int kRow = 0>
void multiply_lone_row(const WinogradProducts& w, int row, int64_t column, uintptr_t upcoming, int64_t step) {
  if constexpr (kRow + 1 < kPoints) {
    if (row != kRow) return multiply_lone_row<P, kRow + 1>(w, row, column, upcoming, step);
  }
  constexpr int64_t kRows = kPoints * kWinogradGroup;
  uint32_t* products = w.products + kRow * kRows * kWinogradColumns + column;
  typename P::Sum sums[kRows]{};
  if (w.adds) {
    RL_UNROLL for (int64_t r = 0; r < kRows; ++r) sums[r] =
        load_as<typename P::Sum>(products + r * kWinogradColumns);
  }
  const std::byte* line = line_of(w, column);
  const uint32_t* x = w.inputs + kRow * kRows * kWinogradChunk;
  for (const uint32_t* end = x + w.words; x != end; line += kLineBytes) {
    RL_UNROLL for (int part = 0; part < P::kWordsPerLine; ++part, ++x) {
      for_weights<P, kRow>(line, w.tap_bytes, part, [&](int point, auto weights) {
        RL_UNROLL for (int64_t r = point * kWinogradGroup; r < (point + 1) * kWinogradGroup; ++r) sums[r] =
            P::multiply_add(x[r * kWinogradChunk], weights, sums[r]);
      });
      fetch_upcoming(w, upcoming, step);
    }
  }
  RL_UNROLL for (int64_t r = 0; r < kRows; ++r) store_as(products + r * kWinogradColumns, sums[r]);
}

template <class P>
void winograd_products(const WinogradProducts& arguments) {
  constexpr int kTaps = 9;
  constexpr int kWordBytes = kLineBytes / P::kWordsPerLine;
  WinogradProducts w = arguments;
  // Each tap of the upcoming weights is fetched over so many calls.
  const int sharers = static_cast<int>(w.groups) * kPoints * kPoints / kPointsAtOnce / kTaps;
  const int64_t step = (kWordBytes + sharers - 1) / sharers;
  auto next_share = [&, tap = 0, part = 0]() mutable {
    const uintptr_t share = address_of(w.upcoming) + tap * w.tap_bytes + part * step * kWinogradChunk;
    if (++part == sharers) {
      part = 0;
      tap += tap + 1 < kTaps ? 1 : 0;
    }
    return share;
  };
  if constexpr (kHoldsLoneRow) {
    for (int64_t column = 0; w.groups == 1 && column < kWinogradColumns; column += kLanes) {
      for (int row = 0; row < kPoints; ++row)
        multiply_lone_row<P>(arguments, row, column, next_share(), step);
    }
    if (w.groups == 1) return;
  }
  for (int row = 0; row < kPoints; ++row) {
    transform_weights<P>(arguments, row);
    for (int64_t group = 0; group < w.groups; ++group) {
      for (int point = 0; point < kPoints; point += kPointsAtOnce) {
        multiply_points<P>(w, w.transformed + point * kWinogradColumns, next_share(), step);
        w.inputs += kPointsAtOnce * kWinogradGroup * kWinogradChunk;
        w.products += kPointsAtOnce * kWinogradGroup * kWinogradColumns;
      }
    }
  }
}

template <class P>
void winograd_results(const WinogradResults& arguments, const Epilogue& epilogue) {
  const WinogradResults w = arguments;
  const Epilogue e = epilogue;
  constexpr int64_t kPointStride = kWinogradGroup * kWinogradColumns;
  for_vectors(w.columns, [&](int64_t column, auto lanes) {
    typename P::Sum m[kWinogradTile][kPoints];
    RL_UNROLL for (int x = 0; x < kPoints; ++x) {
      typename P::Sum line[kPoints];
      RL_UNROLL for (int y = 0; y < kPoints; ++y) line[y] =
          load_as<typename P::Sum>(w.products + (y * w.groups * kPoints + x) * kPointStride + column);
      transform_products<P>(line);
      RL_UNROLL for (int y = 0; y < kWinogradTile; ++y) m[y][x] = line[y];
    }
    for (int64_t y = 0; y < w.height; ++y) {
      typename P::Sum line[kPoints];
      RL_UNROLL for (int x = 0; x < kPoints; ++x) line[x] = m[y][x];
      transform_products<P>(line);
      RL_UNROLL for (int x = 0; x < kWinogradTile; ++x) {
        if (x < w.width)
          P::finish(w, e, line[x], w.first_pixel + y * w.image_width + x, w.first_column + column,
                    (y * kWinogradTile + x) * kWinogradColumns + column, lanes);
      }
    }
  });
}

}  // namespace
}  // namespace rushlight::kernels

#pragma once

#include "kernels/tuned/winograd_points.h"

namespace rushlight::kernels {
namespace {

inline constexpr int kPoints = kWinogradPoints;
// So narrow a block keeps a row of transformed weights in the first-level cache. Sums of several points then
// fill the registers.
inline constexpr int64_t kWinogradPanels = kLanes == kPanel ? 2 : 1;
inline constexpr int64_t kWinogradColumns = kWinogradPanels * kPanel;
inline constexpr int kWinogradVectors = kWinogradColumns / kLanes;
inline constexpr int kPointsAtOnce = kLanes == kPanel ? 3 : 1;
inline constexpr int64_t kLineBytes = kPanel * sizeof(float);

template <class P>
bool winograd_inputs(const WinogradInputs& arguments) {
  const WinogradInputs w = arguments;
  constexpr int64_t kPointStride = kWinogradGroup * kWinogradChunk;
  const int64_t row_stride = w.groups * kPoints * kPointStride;
  Vec corners{};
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
      // Each input goes into one of the corners.
      if constexpr (P::kChannelsPerWord == 1)
        corners += y == 0 || y == kPoints - 1 ? row[0] + row[kPoints - 1] : Vec{};
    }
  });
  return sum_of_lanes(corners * 0) == 0;
}

/// Writes [word][point][column].
template <class P, int kRow = 0>
void transform_weights(const WinogradProducts& arguments, int row) {
  if constexpr (kRow + 1 < kPoints) {
    if (row != kRow) return transform_weights<P, kRow + 1>(arguments, row);
  }
  const WinogradProducts w = arguments;
  for (int64_t column = 0; column < kWinogradColumns; column += kLanes) {
    const std::byte* line = w.weights + column / kPanel * w.panel_bytes + column % kPanel * sizeof(float);
    for (int64_t word = 0; word < w.words; word += P::kWordsPerLine, line += kLineBytes) {
      RL_UNROLL for (int part = 0; part < P::kWordsPerLine; ++part) {
        typename P::Input g[3];
        const auto tap = [&](int number) { return P::read_weights(line + number * w.tap_bytes, part); };
        RL_UNROLL for (int x = 0; x < 3; ++x) g[x] = weight_at<P>(kRow, tap(x), tap(3 + x), tap(6 + x));
        RL_UNROLL for (int x = 0; x < kPoints; ++x)
            store_as(w.transformed + ((word + part) * kPoints + x) * kWinogradColumns + column,
                     weight_at<P>(x, g[0], g[1], g[2]));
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
    RL_UNROLL for (int panel = 0; panel < kWinogradPanels; ++panel)
        prefetch<2>(upcoming + panel * w.panel_bytes);
    upcoming += step;
    weights += kPoints * kWinogradColumns;
  } while (++x != w.inputs + w.words);
  RL_UNROLL for (int64_t r = 0; r < kRows; ++r) {
    RL_UNROLL for (int64_t v = 0; v < kWinogradVectors; ++v)
        store_as(w.products + r * kWinogradColumns + v * kLanes, sums[r][v]);
  }
}

template <class P>
void winograd_products(const WinogradProducts& arguments) {
  constexpr int kTaps = 9;
  constexpr int kWordBytes = kLineBytes / P::kWordsPerLine;
  WinogradProducts w = arguments;
  // Each tap of the upcoming weights is fetched over so many calls.
  const int sharers = static_cast<int>(w.groups) * kPoints * kPoints / kPointsAtOnce / kTaps;
  const int64_t step = (kWordBytes + sharers - 1) / sharers;
  int tap = 0;
  int part = 0;
  for (int row = 0; row < kPoints; ++row) {
    transform_weights<P>(arguments, row);
    for (int64_t group = 0; group < w.groups; ++group) {
      for (int point = 0; point < kPoints; point += kPointsAtOnce) {
        multiply_points<P>(w, w.transformed + point * kWinogradColumns,
                           address_of(w.upcoming) + tap * w.tap_bytes + part * step * kWinogradChunk, step);
        w.inputs += kPointsAtOnce * kWinogradGroup * kWinogradChunk;
        w.products += kPointsAtOnce * kWinogradGroup * kWinogradColumns;
        if (++part < sharers) continue;
        part = 0;
        tap += tap + 1 < kTaps ? 1 : 0;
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

template <class P>
constexpr WinogradKernels winograd_kernels() {
  return {kWinogradColumns, winograd_inputs<P>, winograd_products<P>, winograd_results<P>};
}

}  // namespace
}  // namespace rushlight::kernels

#pragma once

#include <type_traits>

#include "kernels/microkernels/window_row.h"

namespace rushlight::kernels {
namespace {

/// A window's weights for one vector of channels, as floats.
template <class Pixels, int kSize, int kRows, class Lanes>
struct FloatTaps {
  using Sum = Vec;

  Vec weights[kRows][kSize];
  Vec start;
  Lanes lanes;

  [[gnu::always_inline]] FloatTaps(const WindowRow& w, int64_t channel, Lanes lanes)
      : start(Pixels::start(w, channel, lanes)), lanes(lanes) {
    RL_UNROLL for (int row = 0; row < kRows; ++row) {
      RL_UNROLL for (int tap = 0; tap < kSize; ++tap) weights[row][tap] =
          Pixels::read_weights(w.weights[row], tap * w.weight_stride + channel, lanes);
    }
  }

  /// Adds one column of inputs to each sum, with the tap that is `kStride` further on for each.
  template <int kStride, int kTap>
  [[gnu::always_inline]] void add(const WindowRow& w, const void* const* rows, bool is_inside, int64_t at,
                                  Vec* sums) const {
    if (!is_inside) return;
    RL_UNROLL for (int row = 0; row < kRows; ++row) {
      const Vec x = Pixels::read(w, rows[row], at, lanes);
      RL_UNROLL for (int i = 0; i * kStride + kTap < kSize; ++i) sums[i] =
          fma(x, weights[row][i * kStride + kTap], sums[i]);
    }
  }

  static Vec as_floats(Vec sum) { return sum; }
};

/// The same for bytes, of which one instruction multiplies four rows.
template <class Quads, int kSize, int kRows>
struct QuadTaps {
  using Sum = Quads;
  static constexpr int kQuads = (kRows + kQuad - 1) / kQuad;

  Quads weights[kQuads][kSize];
  Quads padding;
  Quads start{};

  [[gnu::always_inline]] QuadTaps(const WindowRow& w, int64_t channel, AllLanes /*lanes*/)
      : padding(shifted(Quads{} + w.zero_point * 0x01010101U)) {
    RL_UNROLL for (int quad = 0; quad < kQuads; ++quad) {
      RL_UNROLL for (int tap = 0; tap < kSize; ++tap) {
        weights[quad][tap] = read(w.weights, quad, tap * w.weight_stride + channel);
        start = add_quads(start, padding, weights[quad][tap]);
      }
    }
    start = -start;
  }

  [[gnu::always_inline]] static Quads read(const void* const* rows, int quad, int64_t at) {
    Quads x{};
    RL_UNROLL for (int row = 0; row < kRows; ++row) {
      if (row / kQuad == quad) x = insert_bytes(x, row % kQuad, static_cast<const uint8_t*>(rows[row]) + at);
    }
    return x;
  }

  template <int kStride, int kTap>
  [[gnu::always_inline]] void add(const WindowRow& /*w*/, const void* const* rows, bool is_inside, int64_t at,
                                  Quads* sums) const {
    RL_UNROLL for (int quad = 0; quad < kQuads; ++quad) {
      const Quads x = is_inside ? shifted(read(rows, quad, at)) : padding;
      RL_UNROLL for (int i = 0; i * kStride + kTap < kSize; ++i) sums[i] =
          add_quads(sums[i], x, weights[quad][i * kStride + kTap]);
    }
  }

  static Vec as_floats(Quads sum) { return to_floats(reinterpret_cast<IntVec>(sum)); }
};

/// Writes one vector of channels of each pixel, with what that needs in registers.
template <class Pixels>
struct Results {
  Vec low;
  Vec high;
  float* out;
  int64_t stride;

  static bool can_write(const Epilogue& e) { return e.addend == nullptr; }

  Results(const Epilogue& e, int64_t channel, auto /*lanes*/)
      : low(splat(e.low)),
        high(splat(e.high)),
        out(static_cast<float*>(e.out) + channel),
        stride(e.out_stride) {}

  void write(Vec sum, int64_t pixel, auto lanes) const {
    lanes.write(out + pixel * stride, clamp(sum, low, high));
  }
};

template <>
struct Results<BytePixels> {
  Vec scale;
  Vec bias;
  Vec low;
  Vec high;
  uint8_t* out;
  int64_t stride;

  static bool can_write(const Epilogue& e) { return e.rounds_to_bytes && e.addend == nullptr; }

  Results(const Epilogue& e, int64_t channel, auto lanes)
      : scale(lanes.read(e.scale + channel)),
        bias(e.bias != nullptr ? lanes.read(e.bias + channel) : Vec{}),
        low(splat(e.low)),
        high(splat(e.high)),
        out(static_cast<uint8_t*>(e.out) + channel),
        stride(e.out_stride) {}

  void write(Vec sum, int64_t pixel, auto lanes) const {
    lanes.write(out + pixel * stride, round_between(sum * scale + bias, low, high));
  }
};

/// One vector of channels on its way along the row, with its weights in registers. Each input is loaded once,
/// and goes into the sums of all windows that are open over it.
template <class Pixels, int kSize, int kStride, int kRows, class Lanes>
struct Roller {
  using Taps = std::conditional_t<kQuadsAreExact && std::is_same_v<Pixels, BytePixels> &&
                                      std::is_same_v<Lanes, AllLanes>,
                                  QuadTaps<Sums, kSize, kRows>, FloatTaps<Pixels, kSize, kRows, Lanes>>;
  static constexpr int kOpen = (kSize + kStride - 1) / kStride;

  Taps taps;
  Results<Pixels> results;
  typename Taps::Sum sums[kOpen];

  [[gnu::always_inline]] Roller(const WindowRow& w, int64_t channel, Lanes lanes)
      : taps(w, channel, lanes), results(w.epilogue, channel, lanes) {
    RL_UNROLL for (auto& sum : sums) sum = taps.start;
  }

  [[gnu::always_inline]] void close_window(int64_t pixel, Lanes lanes) {
    if (pixel >= 0) results.write(Taps::as_floats(sums[kOpen - 1]), pixel, lanes);
    // Clang would make a loop into a move of memory.
    for_constants<kOpen - 1>([&](auto i) __attribute__((always_inline)) {
      sums[kOpen - 1 - i] = sums[kOpen - 2 - i];
    });
    sums[0] = taps.start;
  }
};

/// Rolls one or two vectors, from `channel` on.
template <class Pixels, int kSize, int kStride, int kRows, int... kVector, class Lanes = AllLanes>
[[gnu::noinline]] void roll(const WindowRow& arguments, int64_t channel, Lanes lanes = {}) {
  using Each = Roller<Pixels, kSize, kStride, kRows, Lanes>;
  const WindowRow w = arguments;
  const void* rows[kRows];
  RL_UNROLL for (int row = 0; row < kRows; ++row) rows[row] = w.rows[row];
  Each rollers[] = {Each(arguments, channel + int64_t{kVector} * kLanes, lanes)...};
  for (int64_t pixel = 1 - Each::kOpen, column = -w.padding; pixel < w.out_width; ++pixel) {
    for_constants<kStride>([&](auto phase) __attribute__((always_inline)) {
      const bool is_inside = static_cast<uint64_t>(column) < static_cast<uint64_t>(w.in_width);
      const int64_t at = column * w.in_stride + channel;
      (rollers[kVector].taps.template add<kStride, phase>(w, rows, is_inside, at + int64_t{kVector} * kLanes,
                                                          rollers[kVector].sums),
       ...);
      ++column;
    });
    (rollers[kVector].close_window(pixel, lanes), ...);
  }
}

template <class Pixels, int kSize, int kStride, int kRows>
void roll_depthwise(const WindowRow& w) {
  if constexpr (kSize == 3 && kLanes > 4) {
    if (w.channels < kLanes)
      return roll<Pixels, kSize, kStride, kRows, 0>(w, 0, FirstLanes{static_cast<int>(w.channels)});
  }
  int64_t next = 0;
  // Where 32 registers hold two, each hides the latency of the other's sums.
  constexpr bool kHasRoom = std::is_same_v<Pixels, FloatPixels> || kMultiplier == Multiplier::kBroadcast;
  if constexpr (kSize == 3 && kTileVectors >= 4 && kHasRoom) {
    for (; next + int64_t{2} * kLanes <= w.channels; next += int64_t{2} * kLanes)
      roll<Pixels, kSize, kStride, kRows, 0, 1>(w, next);
  }
  // The last vector overlaps the one before instead of being partial.
  for (; next < w.channels; next += kLanes)
    roll<Pixels, kSize, kStride, kRows, 0>(w, next + kLanes <= w.channels ? next : w.channels - kLanes);
}

/// Returns whether the window is of this form.
template <class Pixels, int kSize, int kStride, int kRows = kSize>
inline bool try_rolling(const WindowRow& w) {
  if (w.size != kSize || w.stride != kStride) return false;
  if (w.row_count == kRows) {
    roll_depthwise<Pixels, kSize, kStride, kRows>(w);
    return true;
  }
  // At an edge it has at least half of its rows, and over one axis it has one.
  constexpr int kFewer = kRows - 1 > kSize / 2 ? kRows - 1 : 1;
  if constexpr (kRows > 1) return try_rolling<Pixels, kSize, kStride, kFewer>(w);
  return false;
}

inline constexpr int kSlidPixels = 8;

/// Adds `kTaps` neighbouring taps of one row to the sums of some neighbouring pixels. Each input is loaded
/// once.
template <class Pixels, int kTaps, class Lanes>
[[gnu::always_inline]] inline void slide_taps(const WindowRow& w, Vec (&sums)[kSlidPixels], int64_t row,
                                              int64_t tap, int64_t pixel, int64_t channel, Lanes lanes) {
  Vec weights[kTaps];
  RL_UNROLL for (int t = 0; t < kTaps; ++t) weights[t] =
      Pixels::read_weights(w.weights[row], (tap + t) * w.weight_stride + channel, lanes);
  const void* line = w.rows[row];
  int64_t column = pixel + tap - w.padding;
  RL_UNROLL for (int i = 0; i < kSlidPixels + kTaps - 1; ++i, ++column) {
    if (static_cast<uint64_t>(column) >= static_cast<uint64_t>(w.in_width)) continue;
    const Vec x = Pixels::read(w, line, column * w.in_stride + channel, lanes);
    RL_UNROLL for (int t = 0; t < kTaps; ++t) {
      if (i >= t && i - t < kSlidPixels) sums[i - t] = fma(x, weights[t], sums[i - t]);
    }
  }
}

/// A window of any size with a stride of 1.
template <class Pixels>
void slide(const WindowRow& arguments) {
  const WindowRow w = arguments;
  // The last vector overlaps the one before instead of being partial.
  for (int64_t next = 0; next < w.channels; next += kLanes) {
    const int64_t channel = next + kLanes <= w.channels ? next : w.channels - kLanes;
    const Results<Pixels> results(w.epilogue, channel, AllLanes{});
    for (int64_t pixel = 0; pixel < w.out_width; pixel += kSlidPixels) {
      Vec sums[kSlidPixels];
      RL_UNROLL for (Vec& sum : sums) sum = Pixels::start(w, channel, AllLanes{});
      for (int64_t row = 0; row < w.row_count; ++row) {
        int64_t tap = 0;
        for (; tap + 4 <= w.size && (w.size - tap) % 3 != 0; tap += 4)
          slide_taps<Pixels, 4>(w, sums, row, tap, pixel, channel, AllLanes{});
        for (; tap + 3 <= w.size; tap += 3)
          slide_taps<Pixels, 3>(w, sums, row, tap, pixel, channel, AllLanes{});
        for (; tap < w.size; ++tap) slide_taps<Pixels, 1>(w, sums, row, tap, pixel, channel, AllLanes{});
      }
      RL_UNROLL for (int i = 0; i < kSlidPixels; ++i) {
        if (pixel + i < w.out_width) results.write(sums[i], pixel + i, AllLanes{});
      }
    }
  }
}

inline constexpr int kMostDilatedRows = 32;

/// With a stride of 1, a dilated window is a plain one over every so many pixels.
template <class Pixels>
void for_each_phase(const WindowRow& w, void (*body)(const WindowRow&)) {
  constexpr bool kHasBytes = std::is_same_v<Pixels, BytePixels>;
  constexpr int64_t kBytes = kHasBytes ? 1 : sizeof(float);
  const int64_t out_bytes = w.epilogue.rounds_to_bytes ? 1 : sizeof(float);
  const void* rows[kMostDilatedRows];
  WindowRow part = w;
  part.rows = rows;
  part.dilation = 1;
  part.in_stride *= w.dilation;
  part.epilogue.out_stride *= w.dilation;
  for (int64_t phase = 0; phase < w.dilation; ++phase) {
    part.padding = (w.padding - phase + w.dilation - 1) / w.dilation;
    const int64_t start = phase - w.padding + part.padding * w.dilation;
    part.in_width = (w.in_width - start + w.dilation - 1) / w.dilation;
    part.out_width = (w.out_width - phase + w.dilation - 1) / w.dilation;
    for (int64_t row = 0; row < w.row_count; ++row)
      rows[row] =
          static_cast<const std::byte*>(w.rows[row]) + (part.in_width > 0 ? start : 0) * w.in_stride * kBytes;
    part.epilogue.out = static_cast<std::byte*>(w.epilogue.out) + phase * w.epilogue.out_stride * out_bytes;
    body(part);
  }
}

template <class Pixels>
void depthwise(const WindowRow& w) {
  if constexpr (!kIsSmallBuild) {
    if (w.dilation > 1 && w.stride == 1 && w.row_count <= kMostDilatedRows && w.epilogue.addend == nullptr &&
        w.out_width >= 2 * w.dilation)
      return for_each_phase<Pixels>(w, depthwise<Pixels>);
    if (w.dilation == 1 && (w.channels >= kLanes || (w.size == 3 && kLanes > 4)) &&
        Results<Pixels>::can_write(w.epilogue) &&
        (try_rolling<Pixels, 3, 1>(w) || try_rolling<Pixels, 3, 2>(w) || try_rolling<Pixels, 5, 1>(w) ||
         try_rolling<Pixels, 5, 2>(w) || try_rolling<Pixels, 7, 1>(w)))
      return;
    if (w.dilation == 1 && w.stride == 1 && w.channels >= kLanes && Results<Pixels>::can_write(w.epilogue))
      return slide<Pixels>(w);
  }
  fold_windows<Pixels, Pixels>(
      w, [&](int64_t channel, auto lanes) { return Pixels::start(w, channel, lanes); },
      [&](Vec sum, Vec x, int64_t row, int64_t at, auto lanes) {
        return fma(x, Pixels::read_weights(w.weights[row], at, lanes), sum);
      });
}

}  // namespace
}  // namespace rushlight::kernels

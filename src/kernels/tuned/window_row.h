#pragma once

// Depthwise convolution and pooling, with channels across the lanes. Bytes are summed as floats, which is
// exact below 2^24.

#include "kernels/tuned/epilogue.h"

namespace rushlight::kernels {
namespace {

struct FloatPixels {
  template <class Lanes>
  static Vec read(const WindowRow& /*w*/, const void* row, int64_t at, Lanes lanes) {
    return lanes.read(static_cast<const float*>(row) + at);
  }

  template <class Lanes>
  static Vec start(const WindowRow& w, int64_t channel, Lanes lanes) {
    return w.epilogue.bias != nullptr ? lanes.read(w.epilogue.bias + channel) : Vec{};
  }

  template <int kCount, class Lanes>
  static void write(const Epilogue& e, Vec (&sums)[kCount], int64_t pixel, int64_t channel, Lanes lanes) {
    float* out = static_cast<float*>(e.out) + pixel * e.out_stride + channel;
    RL_UNROLL for (int i = 0; i < kCount; ++i)
        lanes.write(out + i * e.out_stride, clamp(sums[i], splat(e.low), splat(e.high)));
  }
};

struct BytePixels {
  template <class Lanes>
  static Vec read(const WindowRow& w, const void* row, int64_t at, Lanes lanes) {
    return to_floats(lanes.read(static_cast<const uint8_t*>(row) + at) - w.zero_point);
  }

  template <class Lanes>
  static Vec start(const WindowRow& /*w*/, int64_t /*channel*/, Lanes /*lanes*/) {
    return Vec{};
  }

  template <int kCount, class Lanes>
  [[gnu::always_inline]] static void write(const Epilogue& e, Vec (&sums)[kCount], int64_t pixel,
                                           int64_t channel, Lanes lanes) {
    finish_sums(e, sums, pixel, channel, lanes);
  }
};

/// Calls `body(pixel, for_taps)` for each output pixel. `for_taps(visit)` calls `visit(row, tap, offset in
/// the row)` for each tap that is not in the padding.
template <class Body>
inline void for_windows(const WindowRow& w, Body body) {
  for (int64_t pixel = 0; pixel < w.out_width; ++pixel) {
    const int64_t left = pixel * w.stride - w.padding;
    int64_t begin = 0;
    int64_t end = w.size;
    if (left < 0) begin = (w.dilation - 1 - left) / w.dilation;
    if (left + (end - 1) * w.dilation >= w.in_width) end = (w.in_width - left + w.dilation - 1) / w.dilation;
    body(pixel, [&](auto visit) {
      for (int64_t row = 0; row < w.row_count; ++row) {
        for (int64_t tap = begin; tap < end; ++tap) visit(row, tap, (left + tap * w.dilation) * w.in_stride);
      }
    });
  }
}

/// Any window, one output pixel at a time. `combine(sum, x, row, offset in the row's weights, lanes)`.
template <class In, class Out, class Start, class Combine>
inline void fold_windows(const WindowRow& arguments, Start start, Combine combine) {
  const WindowRow w = arguments;
  for_windows(w, [&](int64_t pixel, auto for_taps) {
    for_vectors(w.channels, [&](int64_t channel, auto lanes) {
      Vec sum[] = {start(channel, lanes)};
      for_taps([&](int64_t row, int64_t tap, int64_t at) {
        sum[0] = combine(sum[0], In::read(w, w.rows[row], at + channel, lanes), row,
                         tap * w.weight_stride + channel, lanes);
      });
      Out::write(w.epilogue, sum, pixel, channel, lanes);
    });
  });
}

inline void max_pool(const WindowRow& w) {
  fold_windows<FloatPixels, FloatPixels>(
      w, [](auto...) { return splat(-kInfinity); },
      [](Vec best, Vec x, auto...) { return maximum(best, x); });
}

template <class Pixels>
void sum_pool(const WindowRow& w) {
  fold_windows<Pixels, FloatPixels>(
      w, [](auto...) { return Vec{}; }, [](Vec sum, Vec x, auto...) { return sum + x; });
}

inline void byte_max_pool(const WindowRow& arguments) {
  const WindowRow w = arguments;
  for_windows(w, [&](int64_t pixel, auto for_taps) {
    uint8_t* out = static_cast<uint8_t*>(w.epilogue.out) + pixel * w.epilogue.out_stride;
    const auto pool = [&]<class T>(T best, int64_t channel) {
      for_taps([&](int64_t row, int64_t, int64_t at) {
        const auto x = load_as<T>(static_cast<const uint8_t*>(w.rows[row]) + at + channel);
        best = x > best ? x : best;
      });
      __builtin_memcpy(out + channel, &best, sizeof best);
      return int64_t{sizeof best};
    };
    using FewBytes = uint8_t __attribute__((vector_size(8)));
    int64_t channel = 0;
    while (channel + int64_t{sizeof(Bytes)} <= w.channels) channel += pool(Bytes{}, channel);
    while (channel + int64_t{sizeof(FewBytes)} <= w.channels) channel += pool(FewBytes{}, channel);
    while (channel < w.channels) channel += pool(uint8_t{}, channel);
  });
}

/// Moves along the row with the weights of one vector of channels in registers. Each input is loaded once,
/// and goes into the sums of all windows that are open over it.
template <class Pixels, int kSize, int kStride, int kRows>
void roll_depthwise(const WindowRow& arguments) {
  constexpr int kOpen = (kSize + kStride - 1) / kStride;
  const WindowRow w = arguments;
  for (int64_t next = 0; next < w.channels; next += kLanes) {
    // The last vector overlaps the one before instead of being partial.
    const int64_t channel = next + kLanes <= w.channels ? next : w.channels - kLanes;
    const void* rows[kRows];
    Vec weights[kRows][kSize];
    RL_UNROLL for (int row = 0; row < kRows; ++row) {
      rows[row] = w.rows[row];
      RL_UNROLL for (int tap = 0; tap < kSize; ++tap) weights[row][tap] =
          load(w.weights[row] + tap * w.weight_stride + channel);
    }
    const Vec start = Pixels::start(w, channel, AllLanes{});
    Vec sums[kOpen];
    RL_UNROLL for (Vec& sum : sums) sum = start;
    for (int64_t pixel = 1 - kOpen, column = -w.padding; pixel < w.out_width; ++pixel) {
      RL_UNROLL for (int phase = 0; phase < kStride; ++phase, ++column) {
        if (static_cast<uint64_t>(column) >= static_cast<uint64_t>(w.in_width)) continue;
        RL_UNROLL for (int row = 0; row < kRows; ++row) {
          const Vec x = Pixels::read(w, rows[row], column * w.in_stride + channel, AllLanes{});
          RL_UNROLL for (int age = 0; age * kStride + phase < kSize; ++age) sums[age] =
              fma(x, weights[row][age * kStride + phase], sums[age]);
        }
      }
      Vec done[] = {sums[kOpen - 1]};
      if (pixel >= 0) Pixels::write(w.epilogue, done, pixel, channel, AllLanes{});
      RL_UNROLL for (int age = kOpen - 1; age > 0; --age) sums[age] = sums[age - 1];
      sums[0] = start;
    }
  }
}

/// Returns whether the window is of this form.
template <class Pixels, int kSize, int kStride, int kRows = kSize>
inline bool try_rolling(const WindowRow& w) {
  if (w.size != kSize || w.stride != kStride) return false;
  if (w.row_count == kRows) return roll_depthwise<Pixels, kSize, kStride, kRows>(w), true;
  // At an edge it has at least half of its rows, and over one axis it has one.
  if constexpr (kRows > 1)
    return try_rolling < Pixels, kSize, kStride, kRows - 1 <= kSize / 2 ? 1 : kRows - 1 > (w);
  return false;
}

template <class Pixels>
void depthwise(const WindowRow& w) {
  // Rolling computes some results twice, so it must not read what it writes.
  if (w.dilation == 1 && w.channels >= kLanes && w.epilogue.addend != w.epilogue.out &&
      (try_rolling<Pixels, 3, 1>(w) || try_rolling<Pixels, 3, 2>(w) || try_rolling<Pixels, 5, 1>(w) ||
       try_rolling<Pixels, 5, 2>(w) || try_rolling<Pixels, 7, 1>(w)))
    return;
  fold_windows<Pixels, Pixels>(
      w, [&](int64_t channel, auto lanes) { return Pixels::start(w, channel, lanes); },
      [&](Vec sum, Vec x, int64_t row, int64_t at, auto lanes) {
        return fma(x, lanes.read(w.weights[row] + at), sum);
      });
}

}  // namespace
}  // namespace rushlight::kernels

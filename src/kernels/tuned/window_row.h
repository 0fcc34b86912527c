#pragma once

// Depthwise convolution and pooling, with channels across the lanes.

#include "kernels/simd/simd.h"
#include "kernels/tuned.h"

namespace rushlight::kernels {
namespace {

/// Any window, one output pixel at a time. `combine(sum, x, row, offset in the row's weights, lanes)`.
template <class Start, class Combine>
inline void fold_windows(const WindowRow& arguments, Start start, Combine combine) {
  const WindowRow w = arguments;
  for (int64_t pixel = 0; pixel < w.out_width; ++pixel) {
    const int64_t left = pixel * w.stride - w.padding;
    int64_t begin = 0;
    int64_t end = w.size;
    if (left < 0) begin = (w.dilation - 1 - left) / w.dilation;
    if (left + (end - 1) * w.dilation >= w.in_width) end = (w.in_width - left + w.dilation - 1) / w.dilation;
    for_vectors(w.channels, [&](int64_t channel, auto lanes) {
      Vec sum = start(channel, lanes);
      for (int64_t row = 0; row < w.row_count; ++row) {
        for (int64_t tap = begin; tap < end; ++tap) {
          const Vec x = lanes.read(w.rows[row] + (left + tap * w.dilation) * w.in_stride + channel);
          sum = combine(sum, x, row, tap * w.channels + channel, lanes);
        }
      }
      lanes.write(w.out + pixel * w.out_stride + channel, clamp(sum, splat(w.low), splat(w.high)));
    });
  }
}

inline void max_pool(const WindowRow& w) {
  fold_windows(
      w, [](auto...) { return splat(-kInfinity); },
      [](Vec best, Vec x, auto...) { return maximum(best, x); });
}

inline void sum_pool(const WindowRow& w) {
  fold_windows(
      w, [](auto...) { return Vec{}; }, [](Vec sum, Vec x, auto...) { return sum + x; });
}

// Seven sums and a row of five weights fit in 16 registers, and maps are commonly a multiple of seven wide.
inline constexpr int kSlide = 7;

/// `kSlide` output pixels from `first` on. Each input vector is loaded once and used by every window over it.
template <int kSize, int kStride, bool kAtEdge>
inline void slide_depthwise(const WindowRow& w, int64_t first) {
  constexpr int kInputs = (kSlide - 1) * kStride + kSize;
  const int64_t left = first * kStride - w.padding;
  const int64_t channels = w.channels;
  const int64_t in_stride = w.in_stride;
  const int64_t out_stride = w.out_stride;
  uint32_t inside = 0;
  for (int i = 0; kAtEdge && i < kInputs; ++i)
    inside |= uint32_t{0 <= left + i && left + i < w.in_width} << i;

  for (int64_t next = 0; next < channels; next += kLanes) {
    // The last vector overlaps the one before instead of being partial.
    const int64_t channel = next + kLanes <= channels ? next : channels - kLanes;
    const Vec bias = w.bias != nullptr ? load(w.bias + channel) : Vec{};
    Vec sums[kSlide];
    RL_UNROLL for (Vec& sum : sums) sum = bias;
    for (int64_t row = 0; row < w.row_count; ++row) {
      Vec weights[kSize];
      RL_UNROLL for (int tap = 0; tap < kSize; ++tap) weights[tap] =
          load(w.weights[row] + tap * channels + channel);
      const float* line = w.rows[row];
      int64_t at = left * in_stride + channel;
      RL_UNROLL for (int i = 0; i < kInputs; ++i, at += in_stride) {
        if (kAtEdge && (inside >> i & 1) == 0) continue;
        const Vec x = load(line + at);
        RL_UNROLL for (int pixel = 0; pixel < kSlide; ++pixel) {
          const int tap = i - pixel * kStride;
          if (0 <= tap && tap < kSize) sums[pixel] = fma(x, weights[tap], sums[pixel]);
        }
      }
    }
    const Vec low = splat(w.low);
    const Vec high = splat(w.high);
    float* out = w.out + first * out_stride + channel;
    RL_UNROLL for (int pixel = 0; pixel < kSlide; ++pixel)
        store(out + pixel * out_stride, clamp(sums[pixel], low, high));
  }
}

template <int kSize, int kStride>
void slide_depthwise_row(const WindowRow& arguments) {
  const WindowRow w = arguments;
  for (int64_t next = 0; next < w.out_width; next += kSlide) {
    const int64_t first = next + kSlide <= w.out_width ? next : w.out_width - kSlide;
    const int64_t left = first * kStride - w.padding;
    if (left >= 0 && left + int64_t{kSlide - 1} * kStride + kSize <= w.in_width) {
      slide_depthwise<kSize, kStride, false>(w, first);
    } else {
      slide_depthwise<kSize, kStride, true>(w, first);
    }
  }
}

inline void depthwise(const WindowRow& w) {
  if (w.dilation == 1 && w.channels >= kLanes && w.out_width >= kSlide) {
    if (w.size == 3 && w.stride == 1) return slide_depthwise_row<3, 1>(w);
    if (w.size == 3 && w.stride == 2) return slide_depthwise_row<3, 2>(w);
    if (w.size == 5 && w.stride == 1) return slide_depthwise_row<5, 1>(w);
    if (w.size == 5 && w.stride == 2) return slide_depthwise_row<5, 2>(w);
    if (w.size == 7 && w.stride == 1) return slide_depthwise_row<7, 1>(w);
  }
  fold_windows(
      w,
      [&](int64_t channel, auto lanes) { return w.bias != nullptr ? lanes.read(w.bias + channel) : Vec{}; },
      [&](Vec sum, Vec x, int64_t row, int64_t at, auto lanes) {
        return fma(x, lanes.read(w.weights[row] + at), sum);
      });
}

}  // namespace
}  // namespace rushlight::kernels

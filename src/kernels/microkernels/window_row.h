#pragma once

// Sliding windows of any form, and pooling. Channels lie across the lanes.

#include "kernels/microkernels/epilogue.h"
#include "kernels/selection.h"

namespace rushlight::kernels {
namespace {

struct FloatPixels {
  template <class Lanes>
  static Vec read(const WindowRow& /*w*/, const void* row, int64_t at, Lanes lanes) {
    return lanes.read(static_cast<const float*>(row) + at);
  }

  template <class Lanes>
  static Vec read_weights(const void* row, int64_t at, Lanes lanes) {
    return lanes.read(static_cast<const float*>(row) + at);
  }

  template <class Lanes>
  static Vec start(const WindowRow& w, int64_t channel, Lanes lanes) {
    return w.epilogue.bias != nullptr ? lanes.read(w.epilogue.bias + channel) : Vec{};
  }

  template <class Lanes>
  static void write(const Epilogue& e, Vec sum, int64_t pixel, int64_t channel, Lanes lanes) {
    lanes.write(static_cast<float*>(e.out) + pixel * e.out_stride + channel,
                clamp(sum, splat(e.low), splat(e.high)));
  }
};

/// They are summed as floats, which is exact below 2^24.
struct BytePixels {
  template <class Lanes>
  static Vec read(const WindowRow& w, const void* row, int64_t at, Lanes lanes) {
    return to_floats(lanes.read(static_cast<const uint8_t*>(row) + at) - w.zero_point);
  }

  template <class Lanes>
  static Vec read_weights(const void* row, int64_t at, Lanes lanes) {
    return to_floats((lanes.read(static_cast<const uint8_t*>(row) + at) ^ -INT8_MIN) + INT8_MIN);
  }

  template <class Lanes>
  static Vec start(const WindowRow& /*w*/, int64_t /*channel*/, Lanes /*lanes*/) {
    return Vec{};
  }

  template <class Lanes>
  [[gnu::always_inline]] static void write(const Epilogue& e, Vec sum, int64_t pixel, int64_t channel,
                                           Lanes lanes) {
    Vec sums[] = {sum};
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
  // Several vectors share the walk over the taps, and hide each other's latency.
  constexpr int kTogether = 4;
  const WindowRow w = arguments;
  for_windows(w, [&](int64_t pixel, auto for_taps) {
    const auto fold = [&]<int kCount>(Vec(&sums)[kCount], int64_t first, auto lanes) {
      RL_UNROLL for (int64_t v = 0; v < kCount; ++v) sums[v] = start(first + v * kLanes, lanes);
      for_taps([&](int64_t row, int64_t tap, int64_t at) {
        RL_UNROLL for (int64_t v = 0; v < kCount; ++v) {
          const int64_t channel = first + v * kLanes;
          sums[v] = combine(sums[v], In::read(w, w.rows[row], at + channel, lanes), row,
                            tap * w.weight_stride + channel, lanes);
        }
      });
      RL_UNROLL for (int64_t v = 0; v < kCount; ++v)
          Out::write(w.epilogue, sums[v], pixel, first + v * kLanes, lanes);
    };
    int64_t done = 0;
    for (Vec sums[kTogether]; !kIsSmallBuild && done + int64_t{kTogether} * kLanes <= w.channels;
         done += int64_t{kTogether} * kLanes)
      fold(sums, done, AllLanes{});
    for_vectors(w.channels - done, [&](int64_t channel, auto lanes) {
      Vec sum[1];
      fold(sum, done + channel, lanes);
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
    using SomeBytes = uint8_t __attribute__((vector_size(16)));
    using FewBytes = uint8_t __attribute__((vector_size(8)));
    int64_t channel = 0;
    while (channel + int64_t{sizeof(Bytes)} <= w.channels) channel += pool(Bytes{}, channel);
    while (kLanes > 4 && channel + int64_t{sizeof(SomeBytes)} <= w.channels)
      channel += pool(SomeBytes{}, channel);
    while (channel + int64_t{sizeof(FewBytes)} <= w.channels) channel += pool(FewBytes{}, channel);
    while (channel < w.channels) channel += pool(uint8_t{}, channel);
  });
}

}  // namespace
}  // namespace rushlight::kernels

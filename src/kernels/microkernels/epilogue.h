#pragma once

#include "kernels/microkernel_operations.h"
#include "kernels/simd/simd.h"

namespace rushlight::kernels {
namespace {

/// Finishes one vector of columns in several rows. Nothing here is fused, so every CPU rounds alike.
template <int kRows, class Lanes>
[[gnu::always_inline]] inline void finish_sums(const Epilogue& e, Vec (&sums)[kRows], int64_t row,
                                               int64_t column, Lanes lanes) {
  const Vec scale = lanes.read(e.scale + column);
  const Vec bias = e.bias != nullptr ? lanes.read(e.bias + column) : Vec{};
  const Vec low = splat(e.low);
  const Vec high = splat(e.high);
  const int64_t out_stride = e.out_stride;
  const int64_t addend_at = row * e.addend_stride + column;
  RL_UNROLL for (Vec& sum : sums) sum = sum * scale + bias;
  if (e.rounds_to_bytes) {
    if (const auto* addend = static_cast<const uint8_t*>(e.addend)) {
      RL_UNROLL for (int r = 0; r < kRows; ++r) sums[r] +=
          to_floats(lanes.read(addend + addend_at + r * e.addend_stride)) * e.addend_scale;
    }
    uint8_t* out = static_cast<uint8_t*>(e.out) + row * out_stride + column;
    RL_UNROLL for (int r = 0; r < kRows; ++r)
        lanes.write(out + r * out_stride, round_between(sums[r], low, high));
    return;
  }
  if (const auto* addend = static_cast<const float*>(e.addend)) {
    RL_UNROLL for (int r = 0; r < kRows; ++r) sums[r] +=
        lanes.read(addend + addend_at + r * e.addend_stride) * e.addend_scale;
  }
  float* out = static_cast<float*>(e.out) + row * out_stride + column;
  RL_UNROLL for (int r = 0; r < kRows; ++r) lanes.write(out + r * out_stride, clamp(sums[r], low, high));
}

}  // namespace
}  // namespace rushlight::kernels

#pragma once

// The microkernels of the KV cache and RoPE. Keys and values are widened in registers, once for all rows.

#include "kernels/microkernel_operations.h"
#include "kernels/simd/simd.h"

namespace rushlight::kernels {
namespace {

inline constexpr int kCacheRows = 6;

inline Vec load_cached(const float* from) { return load(from); }
inline Vec load_cached(const uint16_t* from) { return load_float16(from); }
inline Vec load_cached(const uint8_t* from) { return to_floats(load_bytes(from) - kCacheZeroPoint); }

template <class T, int kRows, int kVectors>
inline void cache_tile(const CacheProduct& product, int64_t column) {
  // With few rows, memory sets the pace.
  constexpr bool kFetches = kRows < kCacheRows;
  constexpr int64_t kAhead = 8192;
  Vec sums[kRows][kVectors];
  const T* cached[kVectors];
  float* out = product.out + column;
  RL_UNROLL for (int64_t v = 0; v < kVectors; ++v) {
    const int64_t first = column + v * kLanes;
    cached[v] =
        static_cast<const T*>(product.cached) + first / kPanel * product.panel_stride + first % kPanel;
    RL_UNROLL for (int r = 0; r < kRows; ++r) sums[r][v] = Vec{};
  }
  for (int64_t k = 0; k < product.depth; ++k) {
    Vec numbers[kVectors];
    RL_UNROLL for (int v = 0; v < kVectors; ++v) numbers[v] =
        load_cached(cached[v] + k * product.depth_stride);
    RL_UNROLL for (int v = 0; kFetches && v < kVectors; ++v)
        prefetch<2>(address_of(cached[v] + k * product.depth_stride) + kAhead);
    RL_UNROLL for (int r = 0; r < kRows; ++r) {
      const Vec x = splat(product.rows[r * product.row_stride + k]);
      RL_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = fma(x, numbers[v], sums[r][v]);
    }
  }
  RL_UNROLL for (int r = 0; r < kRows; ++r) {
    RL_UNROLL for (int64_t v = 0; v < kVectors; ++v)
        store(out + r * product.out_stride + v * kLanes, sums[r][v]);
  }
}

template <class T, int kRows>
inline void cache_product(const CacheProduct& arguments) {
  constexpr int64_t kColumns = int64_t{kTileVectors} * kLanes;
  const CacheProduct product = arguments;
  int64_t column = 0;
  for (; column + kColumns <= product.columns; column += kColumns)
    cache_tile<T, kRows, kTileVectors>(product, column);
  if constexpr (kColumns > kPanel) {
    for (; column < product.columns; column += kLanes) cache_tile<T, kRows, 1>(product, column);
  }
}

template <class T>
void cache_gemm(const CacheProduct& product) {
  call_variant<kCacheRows>(product.row_count - 1, product,
                           [](auto number) { return cache_product<T, number + 1>; });
}

/// As `Float16::from`. `out` has room for whole vectors.
inline void to_float16(const float* x, uint16_t* out, int64_t count) {
  using Narrow = uint16_t __attribute__((vector_size(2 * kLanes)));
  for_vectors(count, [&](int64_t i, auto lanes) {
    const auto word = reinterpret_cast<Sums>(lanes.read(x + i));
    const Sums size = word & 0x7fffffff;
    const Sums subnormal = reinterpret_cast<Sums>(reinterpret_cast<Vec>(size) + 0.5f) - 0x3f000000;
    const Sums normal = (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;
    const Sums beyond = size > 0x7f800000 ? Sums{} + 0x7e00 : Sums{} + 0x7c00;
    const Sums half = size >= 0x47800000 ? beyond : size < 0x38800000 ? subnormal : normal;
    store_as(out + i, __builtin_convertvector(half | (word >> 16 & 0x8000), Narrow));
  });
}

inline void rope(const float* x, const float* cosines, const float* sines, float* out, int64_t half) {
  for_vectors(half, [&](int64_t i, auto lanes) {
    const int64_t j = i + half;
    const Vec a = lanes.read(x + i);
    const Vec b = lanes.read(x + j);
    lanes.write(out + i, a * lanes.read(cosines + i) - b * lanes.read(sines + i));
    lanes.write(out + j, b * lanes.read(cosines + j) + a * lanes.read(sines + j));
  });
}

}  // namespace
}  // namespace rushlight::kernels

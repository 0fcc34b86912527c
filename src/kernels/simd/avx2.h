#pragma once

#include <immintrin.h>

#include <cstdint>

namespace rushlight::kernels {
namespace {

using Vec = float __attribute__((vector_size(32)));
using IntVec = int32_t __attribute__((vector_size(32)));

inline constexpr int kLanes = 8;
// 6 x 2 sums, two weights and one input take 15 of the 16 registers.
inline constexpr int kTileVectors = 2;

inline Vec splat(float x) { return _mm256_set1_ps(x); }
inline Vec fma(Vec a, Vec b, Vec c) { return _mm256_fmadd_ps(a, b, c); }
inline Vec at_least(Vec x, Vec low) { return _mm256_max_ps(low, x); }
inline Vec at_most(Vec x, Vec high) { return _mm256_min_ps(high, x); }
inline Vec sqrt(Vec x) { return _mm256_sqrt_ps(x); }

inline __m256i first_lanes(int count) {
  return reinterpret_cast<__m256i>(IntVec{0, 1, 2, 3, 4, 5, 6, 7} < count);
}
inline Vec load_first(const float* from, int count) { return _mm256_maskload_ps(from, first_lanes(count)); }
inline void store_first(float* to, Vec x, int count) { _mm256_maskstore_ps(to, first_lanes(count), x); }

}  // namespace
}  // namespace rushlight::kernels

#pragma once

// What 32-bit Arm adds to the portable wrapper: Helium, or else the DSP instructions.
//
// `add_column` adds to each row's sum its products by one column of a panel, whose quads are a line apart.

#ifdef __ARM_FEATURE_MVE
#include <arm_mve.h>
#else
#include <arm_acle.h>
#endif

#include <cstdint>

namespace rushlight::kernels {
namespace {

inline constexpr int kQuadLineBytes = 64;

#ifdef __ARM_FEATURE_MVE
inline constexpr uint8_t kInputShift = 128;

template <int kRows>
[[gnu::noinline]] void add_column(uint32_t (&sums)[kRows], const uint8_t* const (&rows)[kRows],
                                  const int8_t* weights, int quads) {
  const uint32x4_t lines = {0, kQuadLineBytes, 2 * kQuadLineBytes, 3 * kQuadLineBytes};
  const uint8x16_t shift = vdupq_n_u8(kInputShift);
  int32_t own[kRows]{};
  for (int k = 0; quads > 0; quads -= 4, k += 16, weights += 4 * kQuadLineBytes) {
    const mve_pred16_t present = vctp32q(quads);
    const int8x16_t column = vreinterpretq_s8_s32(
        vldrwq_gather_offset_z_s32(reinterpret_cast<const int32_t*>(weights), lines, present));
#pragma GCC unroll 4
    for (int r = 0; r < kRows; ++r)
      own[r] = vmladavaq_s8(own[r], vreinterpretq_s8_u8(veorq_u8(vldrbq_z_u8(rows[r] + k, present), shift)),
                            column);
  }
#pragma GCC unroll 4
  for (int r = 0; r < kRows; ++r) sums[r] += own[r];
}
#else
inline constexpr uint8_t kInputShift = 0;

template <int kRows>
[[gnu::noinline]] void add_column(uint32_t (&sums)[kRows], const uint8_t* const (&rows)[kRows],
                                  const int8_t* weights, int quads) {
  const auto load = [](const void* from) {
    uint32_t quad;
    __builtin_memcpy(&quad, from, sizeof quad);
    return quad;
  };
  int32_t own[kRows]{};
  for (int k = 0; k != 4 * quads; k += 4, weights += kQuadLineBytes) {
    const uint32_t column = load(weights);
    const int32_t even = __sxtb16(static_cast<int32_t>(column));
    const int32_t odd = __sxtb16(static_cast<int32_t>(column >> 8));
#pragma GCC unroll 4
    for (int r = 0; r < kRows; ++r) {
      const uint32_t x = load(rows[r] + k);
      own[r] = __smlad(static_cast<int32_t>(x >> 8 & 0x00ff00ff), odd,
                       __smlad(static_cast<int32_t>(x & 0x00ff00ff), even, own[r]));
    }
  }
#pragma GCC unroll 4
  for (int r = 0; r < kRows; ++r) sums[r] += own[r];
}
#endif

}  // namespace
}  // namespace rushlight::kernels

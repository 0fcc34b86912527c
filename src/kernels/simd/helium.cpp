// The one loop that is written for Helium. With GCC, the other files are built without it; see cortex_m.h.

#ifdef __ARM_FEATURE_MVE
#include "kernels/simd/helium.h"

#include <arm_mve.h>

namespace rushlight::kernels {

template <int kRows>
void add_helium_column(uint32_t (&sums)[kRows], const uint8_t* const (&rows)[kRows], const int8_t* weights,
                       int quads) {
  const uint32x4_t lines = {0, kQuadLineBytes, 2 * kQuadLineBytes, 3 * kQuadLineBytes};
  const uint8x16_t shift = vdupq_n_u8(kHeliumShift);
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

template void add_helium_column(uint32_t (&)[1], const uint8_t* const (&)[1], const int8_t*, int);
template void add_helium_column(uint32_t (&)[2], const uint8_t* const (&)[2], const int8_t*, int);
template void add_helium_column(uint32_t (&)[3], const uint8_t* const (&)[3], const int8_t*, int);
template void add_helium_column(uint32_t (&)[4], const uint8_t* const (&)[4], const int8_t*, int);

}  // namespace rushlight::kernels
#endif

#pragma once

// What 32-bit Arm adds to the portable wrapper: Helium, or else the DSP instructions.
//
// `add_column` adds to each row's sum its products by one column of a panel, whose quads are a line apart.

#include <arm_acle.h>

#include "kernels/simd/helium.h"

// With Helium, GCC 12 computes only the first lane of some comparisons of floats. `rushlight_add_runtime`
// turns it off, for all but helium.cpp, if it can see the -mcpu.
#if defined(__ARM_FEATURE_MVE) && !defined(__clang__)
#error \
    "GCC miscompiles vectors of floats for Helium. Name the core in CMAKE_CXX_FLAGS, as in -mcpu=cortex-m55."
#endif

namespace rushlight::kernels {
namespace {

#if defined(__ARM_FEATURE_MVE) || defined(RUSHLIGHT_HELIUM)
inline constexpr uint8_t kInputShift = kHeliumShift;

template <int kRows>
void add_column(uint32_t (&sums)[kRows], const uint8_t* const (&rows)[kRows], const int8_t* weights,
                int quads) {
  add_helium_column(sums, rows, weights, quads);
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

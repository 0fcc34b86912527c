#pragma once

#include <cstdint>

namespace rushlight::kernels {

inline constexpr int kQuadLineBytes = 64;
inline constexpr uint8_t kHeliumShift = 128;

/// As `add_column` in cortex_m.h, for up to four rows.
template <int kRows>
void add_helium_column(uint32_t (&sums)[kRows], const uint8_t* const (&rows)[kRows], const int8_t* weights,
                       int quads);

}  // namespace rushlight::kernels

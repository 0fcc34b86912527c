#pragma once

#include <bit>
#include <cstdint>

namespace rushlight {

/// IEEE binary16, as storage. Narrowing rounds to nearest, ties to even.
struct Float16 {
  uint16_t bits;

  static Float16 from(float value) {
    const auto word = std::bit_cast<uint32_t>(value);
    const uint32_t magnitude = word & 0x7fffffffU;
    uint32_t result = 0;
    if (magnitude > 0x7f800000U) {
      result = 0x7e00;
    } else if (magnitude >= 0x47800000U) {
      result = 0x7c00;
    } else if (magnitude < 0x38800000U) {
      // The last place of 0.5f is the step between subnormal halves, so the addition does the rounding.
      result = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5f) - 0x3f000000U;
    } else {
      result = (magnitude - 0x38000000U + 0xfffU + ((magnitude >> 13) & 1U)) >> 13;
    }
    return {static_cast<uint16_t>(((word >> 16) & 0x8000U) | result)};
  }

  float widen() const {
    const uint32_t magnitude = bits & 0x7fffU;
    const uint32_t rebias = magnitude >= 0x7c00U ? 0x70000000U : 0x38000000U;
    const float value = magnitude < 0x400U ? static_cast<float>(magnitude) * 0x1p-24f
                                           : std::bit_cast<float>((magnitude << 13) + rebias);
    return (bits & 0x8000U) != 0 ? -value : value;
  }
};

/// The upper half of a float32, as storage. Narrowing rounds to nearest, ties to even.
struct Bfloat16 {
  uint16_t bits;

  static Bfloat16 from(float value) {
    const auto word = std::bit_cast<uint32_t>(value);
    if ((word & 0x7fffffffU) > 0x7f800000U) return {0x7fc0};
    return {static_cast<uint16_t>((word + 0x7fffU + ((word >> 16) & 1U)) >> 16)};
  }

  float widen() const { return std::bit_cast<float>(static_cast<uint32_t>(bits) << 16); }
};

}  // namespace rushlight

#pragma once

// How floats become integers. Every integer kernel rounds and clamps in this way.

#include "base/dtype.h"
#include "kernels/kernel.h"
#include "kernels/microkernel_operations.h"

namespace rushlight::kernels {

/// Whether the type is an integer of 8 or 16 bits.
constexpr bool is_narrow(DType dtype) {
  return category_of(dtype) == Category::kInteger && info_of(dtype).bytes <= 2;
}

/// Reads an attribute that must be a value of an integer type.
inline Status bind_level(Binding& binding, const steps::Integer& key, DType dtype, int32_t& level) {
  const int64_t given = binding.get(key);
  RL_EXPECT(least_of(dtype) <= given && given <= greatest_of(dtype));
  level = static_cast<int32_t>(given);
  return {};
}

inline Status nan_refusal() {
  return failure(ErrorKind::kInput, "a number is NaN, which no integer stands for");
}

/// The integers that a step's output may hold.
struct Levels {
  int32_t low;
  int32_t high;

  Status bind(Binding& binding, DType dtype) {
    RL_EXPECT(is_narrow(dtype) || dtype == DType::kInt32);
    RL_TRY(bind_level(binding, steps::WithLevels::kLow, dtype, low));
    RL_TRY(bind_level(binding, steps::WithLevels::kHigh, dtype, high));
    RL_EXPECT(low <= high);
    return {};
  }

  /// clamp(round(x) + zero_point), with ties to even. A NaN gives `low`.
  int32_t nearest(float x, int32_t zero_point) const {
    constexpr double kRounder = 0x1.8p52;
    const double least = static_cast<double>(low) - zero_point;
    const double clamped = std::min(x > least ? x : least, static_cast<double>(high) - zero_point);
    return static_cast<int32_t>(clamped + kRounder - kRounder + zero_point);
  }

  /// The same for levels and a zero point of at most 16 bits, in a form that vectorizes.
  int32_t nearest_narrow(float x, int32_t zero_point) const {
    constexpr float kRounder = 0x1.8p23f;
    const auto least = static_cast<float>(low - zero_point);
    const float clamped = std::min(x > least ? x : least, static_cast<float>(high - zero_point));
    return static_cast<int32_t>(clamped + kRounder - kRounder) + zero_point;
  }

  ByteResults into(uint8_t* bytes, int32_t zero_point) const { return {bytes, zero_point, low, high}; }
};

}  // namespace rushlight::kernels

#pragma once

#include <algorithm>
#include <optional>

#include "base/arithmetic.h"

namespace rushlight {

/// The operations of size expressions. Files store these numbers. A comparison gives 0 or 1.
enum class SizeOp : uint8_t { kConstant, kSymbol, kAdd, kMul, kFloorDiv, kMod, kMin, kMax, kEqual, kLess };

/// The value of a binary operation, or nothing on overflow or division by zero.
constexpr std::optional<int64_t> apply(SizeOp op, int64_t a, int64_t b) {
  const auto valid = [](Checked c) { return c.ok() ? std::optional(c.value()) : std::nullopt; };
  switch (op) {
    case SizeOp::kAdd: return valid(Checked(a) + b);
    case SizeOp::kMul: return valid(Checked(a) * b);
    case SizeOp::kFloorDiv: return b != 0 ? std::optional(floor_div(a, b)) : std::nullopt;
    case SizeOp::kMod: return b != 0 ? std::optional(floor_mod(a, b)) : std::nullopt;
    case SizeOp::kMin: return std::min(a, b);
    case SizeOp::kMax: return std::max(a, b);
    case SizeOp::kEqual: return a == b ? 1 : 0;
    case SizeOp::kLess: return a < b ? 1 : 0;
    default: return std::nullopt;
  }
}

}  // namespace rushlight

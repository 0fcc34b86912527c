#pragma once

// Steps whose kernels come from outside the table. Their operands are all row-major.

#include "steps/definition.h"

namespace rushlight::steps {

/// Hands a partition to a delegate.
struct Delegation {
  enum Input : uint8_t { kPayload, kFirstInput };
  static constexpr Text kBackend{"backend"};  ///< The delegate's name.
  static constexpr Text kOptions{"options"};  ///< Reaches the delegate beside the payload.
  static constexpr Integers kSizes{"sizes"};  ///< The values of the partition's symbols.
  /// So many of the last inputs are state, and the last results are the same, updated in place.
  static constexpr Integer kStateCount{"state_count"};
  static constexpr Definition kStep{
      .name = "delegate",
      .inputs = {{"payload", Need::kRowMajor}, {"input", Need::kRowMajor, kOptional | kRepeated}},
      .results = UINT16_MAX,
      .order = Order::kRowMajor};
};

/// Calls a kernel of the user's, whose name follows this one. It may have any attributes.
struct Custom {
  static constexpr Definition kStep{.name = "custom:",
                                    .inputs = {{"input", Need::kRowMajor, kOptional | kRepeated}},
                                    .results = UINT16_MAX,
                                    .order = Order::kRowMajor};
};

/// Shows its input to the compiler during a trial run. Its result means nothing, and no saved file has it.
struct Tap {
  enum Input : uint8_t { kX };
  static constexpr Integer kNumber{"number"};
  static constexpr Definition kStep{"tap", {{"x"}}};
};

}  // namespace rushlight::steps

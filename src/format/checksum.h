#pragma once

// The checksums of weights and plans. Files hold them, so the functions never change.

#include "format/plan.h"

namespace rushlight::format {

inline constexpr size_t kChecksumBlock = 1 << 20;

/// Of the block that starts at `start`, a multiple of `kChecksumBlock`.
uint64_t checksum_of_block(std::span<const std::byte> bytes, size_t start);

/// The sum of the blocks' checksums, so threads may take the blocks in any order.
uint64_t checksum_of(std::span<const std::byte> bytes);

/// Of a method's name, and of all of its plan's `bytes` but the field `plan_checksum`, which it must have.
uint64_t checksum_of_plan(std::string_view method, const plan::Plan& plan, std::span<const std::byte> bytes);

/// These two pass a plan that has no checksum.
Status verify_plan(std::string_view method, const plan::Plan& plan, std::span<const std::byte> bytes);
Status verify_weights(const plan::Plan& plan, std::span<const std::byte> weights,
                      decltype(checksum_of)* compute = checksum_of);

inline bool has_checksum(const plan::Plan& plan) { return plan.plan_checksum() != 0 || plan.checksum() != 0; }

}  // namespace rushlight::format

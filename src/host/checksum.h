#pragma once

#include "format/checksum.h"
#include "format/container.h"

namespace rushlight::host {

/// The same as `format::checksum_of`, on several threads where the bytes are many.
uint64_t checksum_of(std::span<const std::byte> bytes);

/// Writes the checksums into each plan. The container's bytes must be writable, and otherwise final.
void seal(const format::Container& container, std::span<const std::byte> weights);

}  // namespace rushlight::host

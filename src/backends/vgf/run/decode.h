#pragma once

#include "backends/vulkan/run/workload.h"

namespace rushlight::vgf {

/// Whether this build has Arm's decoder.
bool has_decoder();
/// Throws, with how to get it, unless so.
void require_decoder();

vulkan::Workload decode(std::span<const std::byte> file);

}  // namespace rushlight::vgf

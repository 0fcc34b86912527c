#pragma once

#include "backends/vulkan/run/loader.h"

namespace rushlight::vulkan {

/// Arm's layers that add tensors and graphs, over the system's loader. Throws, with the install command, if
/// they are missing.
const Loader& loader_with_emulation();

}  // namespace rushlight::vulkan

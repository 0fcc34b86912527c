#pragma once

#include "backends/vulkan/run/device.h"
#include "backends/vulkan/run/workload.h"

namespace rushlight::vulkan {

/// Throws if a segment asks more of the device than it has. A driver need not check that, and may then do
/// anything.
void check_limits(const Device& device, const Workload& workload);

}  // namespace rushlight::vulkan

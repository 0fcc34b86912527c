#pragma once

#include "backends/vulkan/run/delegate.h"

namespace rushlight::vulkan {

/// For the payload that steps.h describes.
std::unique_ptr<Loaded> load_partition(std::shared_ptr<Device> device, const DelegateCall& call);

}  // namespace rushlight::vulkan

#pragma once

// The payload of the user's shaders alone. See format/shaders.fbs.

#include "compiler/backend.h"

namespace rushlight::vulkan {

/// For one `tosa_custom` node. All its inputs are the workload's.
Bytes write_workload(const ir::Node& shader);

/// The back end that takes nothing but shaders.
std::shared_ptr<const compiler::Backend> open_only_shaders();

}  // namespace rushlight::vulkan

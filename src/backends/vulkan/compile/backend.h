#pragma once

#include "compiler/backend.h"

namespace rushlight::vulkan {

/// It takes only shaders, and its payload is that of `format/shaders.fbs`.
extern const compiler::TargetFamily kTargets;

}  // namespace rushlight::vulkan

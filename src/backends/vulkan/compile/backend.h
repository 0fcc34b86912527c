#pragma once

#include "compiler/backend.h"

namespace rushlight::vulkan {

/// Its payload is that of `run/steps.h`, or with `only_shaders` that of `format/shaders.fbs`.
extern const compiler::TargetFamily kTargets;

}  // namespace rushlight::vulkan

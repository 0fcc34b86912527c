#pragma once

#include "compiler/backend.h"

namespace rushlight::vulkan {

/// It takes only shaders, and its payload is that of `format/shaders.fbs`.
std::shared_ptr<const compiler::Backend> make_backend();

}  // namespace rushlight::vulkan

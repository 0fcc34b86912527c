#pragma once

// From a partition to its shaders and weights. See run/steps.h.

#include "compiler/backend.h"

namespace rushlight::vulkan {

/// Throws `ErrorKind::kUnsupported` if a step has no kernel. It computes no weights.
void check_kernels(const ir::Graph& group);

/// With `strip`, it names nothing of the user's model.
Bytes write_payload(const ir::Graph& partition, bool strip, const compiler::Dump& dump);

}  // namespace rushlight::vulkan

#pragma once

#include "compiler/runtime.h"
#include "rushlight/compiler.h"

namespace rushlight::executorch {

/// Makes the accelerators write their payloads as ExecuTorch's delegates read them.
std::unique_ptr<compiler::Runtime> open_runtime(const CompileOptions& options,
                                                ir::List<compiler::Accelerator>& accelerators);

}  // namespace rushlight::executorch

#pragma once

#include "compiler/runtime.h"
#include "rushlight/compiler.h"

namespace rushlight::cpu {

std::unique_ptr<compiler::Runtime> open_runtime(const CompileOptions& options,
                                                ir::List<compiler::Accelerator>& accelerators);

/// Nothing if the name is not that of a CPU.
std::optional<compiler::TargetRules> quantization_of(std::string_view target);

}  // namespace rushlight::cpu

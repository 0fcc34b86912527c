#pragma once

#include "compiler/runtime.h"
#include "rushlight/compiler.h"

namespace rushlight::cpu {

std::unique_ptr<compiler::Runtime> open_runtime(const CompileOptions& options,
                                                ir::List<compiler::Accelerator>& accelerators);

/// Nothing if the name is not that of a CPU.
std::optional<compiler::TargetRules> quantization_of(std::string_view target);

/// Leaves only primitives that are steps. KV caches get the type `cache`.
void lower(
    std::list<ir::Graph>& methods, DType cache = DType::kFloat32,
    const compiler::FinishStage& finish_stage = [](std::string_view, ir::Graph&) {});

}  // namespace rushlight::cpu

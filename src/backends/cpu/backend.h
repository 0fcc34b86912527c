#pragma once

#include "compiler/runtime.h"
#include "rushlight/compiler.h"

namespace rushlight::cpu {

std::unique_ptr<compiler::Runtime> open_runtime(const CompileOptions& options,
                                                ir::List<compiler::Accelerator>& accelerators);

/// Nothing if the name is not that of a CPU.
std::optional<compiler::TargetRules> quantization_of(std::string_view target);

struct Precisions {
  DType weights = DType::kFloat32;  ///< Of float layers.
  DType cache = DType::kFloat32;
};

/// Leaves only primitives that are steps.
void lower(
    std::list<ir::Graph>& methods, const Precisions& precisions = {},
    const compiler::FinishStage& finish_stage = [](std::string_view, ir::Graph&) {});

}  // namespace rushlight::cpu

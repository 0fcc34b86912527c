#pragma once

#include "compiler/runtime.h"

namespace rushlight::cpu {

struct Precisions {
  DType weights = DType::kFloat32;  ///< Of float layers.
  DType cache = DType::kFloat32;
};

/// Leaves only primitives that are steps.
void lower(
    std::list<ir::Graph>& methods, const Precisions& precisions = {},
    const compiler::FinishStage& finish_stage = [](std::string_view, ir::Graph&) {});

}  // namespace rushlight::cpu

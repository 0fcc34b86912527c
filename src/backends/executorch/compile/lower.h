#pragma once

#include <functional>

#include "ir/graph.h"

namespace rushlight::executorch {

/// Leaves only calls of ExecuTorch's operators and delegates, branches, loops, reshapes and broadcasts.
/// `finish_stage` is told of "simplified" and "fused".
void lower(ir::Graph& graph, const std::function<void(std::string_view)>& finish_stage);

}  // namespace rushlight::executorch

#pragma once

#include "compiler/runtime.h"
#include "rushlight/compiler.h"

namespace rushlight::executorch {

/// Makes the accelerators write their payloads as ExecuTorch's delegates read them.
std::unique_ptr<compiler::Runtime> open_runtime(const CompileOptions& options,
                                                ir::List<compiler::Accelerator>& accelerators);

/// Leaves only calls of ExecuTorch's operators, and the nodes that need no kernel.
void lower_method(ir::Graph& graph, const compiler::FinishStage& finish_stage);

/// A file for a stock ExecuTorch, from the schedules of graphs that `lower_method` has left. Their constants
/// lie in `weights`. `backends` has ExecuTorch's name for each of our delegates.
Bytes write_file(const std::list<ir::Graph>& graphs, const ir::List<compiler::Schedule>& schedules,
                 const Bytes& weights, const std::map<std::string, std::string>& backends);

}  // namespace rushlight::executorch

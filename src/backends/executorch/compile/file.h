#pragma once

#include "compiler/schedule/schedule.h"

namespace rushlight::executorch {

/// A file for a stock ExecuTorch, from the schedules of graphs that `lower_method` has left. Their constants
/// lie in `weights`. `backends` has ExecuTorch's name for each of our delegates.
Bytes write_file(const std::list<ir::Graph>& graphs, const ir::List<compiler::Schedule>& schedules,
                 const Bytes& weights, const std::map<std::string, std::string>& backends);

}  // namespace rushlight::executorch

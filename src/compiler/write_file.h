#pragma once

#include "ir/graph.h"

namespace rushlight::compiler {

/// Schedules the methods, computes their weights, and returns the `.pte` file. Only primitives that have a
/// CPU kernel may be left in them.
Bytes write_file(const std::list<ir::Graph>& methods);

}  // namespace rushlight::compiler

#pragma once

#include <unordered_map>

#include "ir/graph.h"

namespace rushlight::compiler {

/// What scheduling needs to know about a node.
struct NodeFacts {
  int64_t position = 0;  ///< Among all nodes, nested ones included.
  /// The position after which its results are dead. A use inside a loop lasts until the loop ends.
  int64_t last_use = 0;
  /// Whether it is computed at compile time. A static node is not if that would bloat the file.
  bool is_folded = false;
  /// The first concatenation in the same block that takes its result.
  const ir::Node* concatenation = nullptr;
  /// The order of axes that would spare its users a copy of its first result. Empty if they take any.
  ir::Ints wanted_order;
  /// The last node that reads it, and how many do.
  const ir::Node* user = nullptr;
  int64_t users = 0;
  double source_bytes = 0;   ///< Of the constants that a static node comes from.
  double largest_bytes = 0;  ///< Of any result on the way from those.
};

using Facts = std::unordered_map<const ir::Node*, NodeFacts>;

Facts analyse(const ir::Graph& graph);

}  // namespace rushlight::compiler

#pragma once

#include "ir/graph.h"

namespace rushlight::ir {

/// Adds at the cursor a node that is like this one but for these, and has no blocks yet.
Node& copy_node(const Node& node, Values inputs, List<Type> outputs, Attributes attributes);

/// Fills an empty graph. The copy shares the data of constants.
void copy_graph(const Graph& from, Graph& to);

/// Copies the values, and the nodes that they come from, to the cursor. None of those may hold blocks.
/// It goes no further back than the values that are `given`, which stand in for their keys.
Values copy_with_ancestors(const Values& values, ValueMap<Value> given = {});

}  // namespace rushlight::ir

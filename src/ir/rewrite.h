#pragma once

#include <functional>

#include "ir/graph.h"

namespace rushlight::ir {

struct Rule {
  std::string name;
  /// The primitive of the nodes that `apply` sees, or null for all.
  const Primitive* root;
  /// Builds the values that replace the node's results, or returns none. It looks only at earlier nodes.
  std::function<Values(const Node&)> apply;
};

enum class Merge : uint8_t {
  kAll,
  kWithinCalls,  ///< Two calls stay two, since the user may want different things of them.
};

/// Applies the rules, in nested blocks too, until none matches. Merges equal nodes and drops unused ones.
void rewrite(Graph& graph, const List<Rule>& rules, Merge merge = Merge::kAll);

/// For changes that span several nodes. Each replacement must stand before the users of what it replaces.
void replace_uses(Graph& graph, const ValueMap<Value>& replacements, Merge merge = Merge::kAll);

/// The node behind `x` if it is of this primitive, and else null.
const Node* made_by(const Primitive& primitive, Value x);

/// The same, for a node of this `kind`.
const Node* of_kind(const Primitive& primitive, std::string_view kind, Value x);

/// As `made_by`, but only if the node has no other user, and runs as often as the node being rewritten. Then
/// folding it into its user repeats no work.
const Node* single_use_producer(const Primitive& primitive, Value x);

/// A node that does the work of `worker`, and so has its origin.
Value emit_for(const Node& worker, const Primitive& primitive, Values inputs, Type output,
               Attributes attributes = {});

/// A node like this one, origin included, with other inputs and more attributes.
Value remake(const Node& node, Values inputs, Attributes more = {});

/// Adds at the cursor a node that is like this one but for these, and has no blocks yet.
Node& copy_node(const Node& node, Values inputs, List<Type> outputs, Attributes attributes);

/// Fills an empty graph. The copy shares the data of constants.
void copy_graph(const Graph& from, Graph& to);

/// Copies the values, and the nodes that they come from, to the cursor. None of those may hold blocks.
/// It goes no further back than the values that are `given`, which stand in for their keys.
Values copy_with_ancestors(const Values& values, ValueMap<Value> given = {});

}  // namespace rushlight::ir

#pragma once

#include <unordered_map>

#include "compiler/quantize/annotate.h"

namespace rushlight::compiler {

/// A graph, grouped by the model's calls that its nodes come from. It stays valid while nodes are only added.
class Calls {
 public:
  explicit Calls(ir::Graph& graph);

  CallGraph outline;
  /// For each tensor of the outline.
  ir::Values values;
  /// For each call, its nodes.
  List<List<ir::Node*>> nodes;
  std::unordered_map<const ir::Node*, int64_t> call_of;

  /// The position of a value among the tensors, if it is one.
  std::optional<int64_t> find(ir::Value value) const;

 private:
  void add_call(const List<ir::Node*>& members);
  void mark_accumulating(const ir::Node& state, const ir::Node& update);
  int64_t add_tensor(ir::Value value, const std::string& name_if_constant);

  const ir::Graph& graph_;
  std::map<std::pair<const ir::Node*, int>, int64_t> positions_;
  std::unordered_map<std::string, int64_t> name_counts_;
};

/// Whether the method changes state or an input.
inline bool mutates(const ir::Graph& method) { return method.body.results().size() > method.output_count; }

/// Whether the node is a convolution or a matmul with constant weights.
bool has_weights(const ir::Node& node);

}  // namespace rushlight::compiler

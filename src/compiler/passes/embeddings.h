#pragma once

// Embeddings, and the weights that a model ties to them.

#include "ir/graph.h"

namespace rushlight::compiler {

/// Whether the node takes whole rows of a constant float32 matrix, and the vector that says which.
bool looks_up_rows(const ir::Node& node);
ir::Value rows_looked_up(const ir::Node& node);
/// Whether it does, and the model calls that an embedding.
bool is_embedding(const ir::Node& node);

/// For each node that `looks_up_rows`, the matmul whose weights are made of the same bytes, or null.
using TiedLayers = std::map<const ir::Node*, const ir::Node*>;
TiedLayers find_tied_layers(const ir::Graph& graph);

/// A constant matrix, or a stack of them, as the model holds it, before it is widened or transposed.
struct StoredMatrix {
  /// Equal for tied weights.
  using Key = std::tuple<const void*, std::string, bool>;

  explicit StoredMatrix(ir::Value matrix);

  /// Usually the constant that has its bytes.
  const ir::Node& storage() const;
  Key key() const;
  /// The matrix again, in the stored type.
  ir::Value value() const;

  ir::Value source;
  bool is_transposed = false;
};

}  // namespace rushlight::compiler

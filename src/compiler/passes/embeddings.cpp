#include "compiler/passes/embeddings.h"

#include "ir/ops.h"

namespace rushlight::compiler {

using namespace ir;  // NOLINT(google-build-using-namespace)

StoredMatrix::StoredMatrix(Value matrix) : source(matrix) {
  for (const Node* node = &source.node();
       node->is(kIdentity) || node->is(kPermute) || (node->is(kConvert) && is_half(node->inputs[0].dtype()));
       node = &source.node()) {
    is_transposed ^= node->is(kPermute) && node->get(kPermutation)[0] == 1;
    source = node->inputs[0];
  }
}

const Node& StoredMatrix::storage() const {
  const Node* node = &source.node();
  while (node->is(kReshape)) node = &node->inputs[0].node();
  return *node;
}

StoredMatrix::Key StoredMatrix::key() const {
  const Node& node = storage();
  return {node.is(kConstant) ? static_cast<const void*>(node.data.data()) : &node, text_of(source.type()),
          is_transposed};
}

Value StoredMatrix::value() const { return is_transposed ? transpose(source) : source; }

bool looks_up_rows(const Node& node) {
  if (!node.is(kGather) || node.is_static || node.axis() != 0) return false;
  const Value table = node.inputs[0];
  const Value index = unexpanded(node.inputs[1]);
  return table.node().is_static && table.dtype() == DType::kFloat32 && table.rank() == 2 &&
         table.count() != 0 && index.shape() == Shape{node.outputs[0].shape[0], 1} &&
         node.outputs[0].shape[1] == table.size(1);
}

Value rows_looked_up(const Node& node) { return flatten(unexpanded(node.inputs[1])); }

}  // namespace rushlight::compiler

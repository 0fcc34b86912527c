#include "backends/cpu/language/language.h"
#include "ir/ops.h"

namespace rushlight::compiler {

using namespace ir;  // NOLINT(google-build-using-namespace)

StoredMatrix::StoredMatrix(Value matrix) : source(matrix) {
  for (const Node* node = &source.node();
       node->is(kIdentity) || node->is(kPermute) || (node->is(kConvert) && is_half(node->inputs[0].dtype()));
       node = &source.node()) {
    is_transposed ^= node->is(kPermute) && node->integers("order")[0] == 1;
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
  if (!node.is(kGather) || node.is_static || node.integer("axis") != 0) return false;
  const Value table = node.inputs[0];
  const Value index = unexpanded(node.inputs[1]);
  return table.node().is_static && table.dtype() == DType::kFloat32 && table.rank() == 2 &&
         table.count() != 0 && index.shape() == Shape{node.outputs[0].shape[0], 1} &&
         node.outputs[0].shape[1] == table.size(1);
}

Value rows_looked_up(const Node& node) { return flatten(unexpanded(node.inputs[1])); }

void share_tied_weights(Graph& graph) {
  // Packing is a permute of a reshape of the columns, which are padded unless they fill their panels.
  std::map<StoredMatrix::Key, Value> packed;
  for_each_node(graph.body, [&](const Node& node) {
    if (!node.is(kMatmul) || !node.has("panel")) return;
    const Node* split = made_by(kPermute, node.inputs[1]);
    const Node* columns = split != nullptr ? made_by(kReshape, split->inputs[0]) : nullptr;
    if (columns == nullptr) return;
    const Value whole = columns->inputs[0];
    packed.emplace(StoredMatrix(whole.node().is(kPad) ? whole.node().inputs[0] : whole).key(),
                   node.inputs[1]);
  });
  const auto share = [&](const Node& node) -> Values {
    const auto found = looks_up_rows(node) ? packed.find(StoredMatrix(node.inputs[0]).key()) : packed.end();
    if (found == packed.end() || found->second.dtype() != DType::kFloat32) return {};
    const Value table = node.inputs[0];
    const Shape shape = found->second.shape();
    // The layer comes later, so this packs them again, and equal nodes are merged.
    const Value panels =
        move_axis(reshape(fit(table, 0, shape[0] * shape[2]), {shape[0], shape[2], shape[1]}), 1, -1);
    const Value given = unexpanded(node.inputs[1]);
    const Value row =
        emit(kWrapIndex, {given}, given.type(), {{"size", table.size(0)}, {"only_check", true}});
    const Value first = row + binary("floor_div", row, shape[2]) * (shape[2] * (shape[1] - 1));
    return {take(flatten(panels), 0, first + iota(shape[1], 0, shape[2]))};
  };
  if (!packed.empty()) rewrite(graph, {{"share a tied embedding", &kGather, share}});
}

}  // namespace rushlight::compiler

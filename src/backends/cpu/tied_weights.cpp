#include "backends/cpu/rules.h"
#include "compiler/passes/embeddings.h"

namespace rushlight::cpu {

using compiler::StoredMatrix;

void share_tied_weights(Graph& graph) {
  // Packing is a permute of a reshape of the columns, which are padded unless they fill their panels.
  std::map<StoredMatrix::Key, Value> packed;
  for_each_node(graph.body, [&](const Node& node) {
    if (!node.is(kPackedMatmul)) return;
    const Node* split = made_by(kPermute, node.inputs[steps::Layer::kWeight]);
    const Node* columns = split != nullptr ? made_by(kReshape, split->inputs[0]) : nullptr;
    if (columns == nullptr) return;
    const Value whole = columns->inputs[0];
    packed.emplace(StoredMatrix(whole.node().is(kPad) ? whole.node().inputs[0] : whole).key(),
                   node.inputs[steps::Layer::kWeight]);
  });
  const auto share = [&](const Node& node) -> Values {
    const auto found =
        compiler::looks_up_rows(node) ? packed.find(StoredMatrix(node.inputs[0]).key()) : packed.end();
    if (found == packed.end() || found->second.dtype() != DType::kFloat32) return {};
    const Value table = node.inputs[0];
    const Shape shape = found->second.shape();
    // The layer comes later, so this packs them again, and equal nodes are merged.
    const Value panels =
        move_axis(reshape(fit(table, 0, shape[0] * shape[2]), {shape[0], shape[2], shape[1]}), 1, -1);
    const Value row = checked_index(unexpanded(node.inputs[steps::Gather::kIndex]), table.size(0));
    const Value first = row + binary("floor_div", row, shape[2]) * (shape[2] * (shape[1] - 1));
    return {take(flatten(panels), 0, first + iota(shape[1], 0, shape[2]))};
  };
  if (!packed.empty()) rewrite(graph, {{"share a tied embedding", &kGather, share}});
}

}  // namespace rushlight::cpu

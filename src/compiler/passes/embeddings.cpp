#include "compiler/passes/embeddings.h"

#include "ir/ops.h"

namespace rushlight::compiler {

using namespace ir;  // NOLINT(google-build-using-namespace)

namespace {

bool transposes(const Node& node) {
  const int64_t rank = node.outputs[0].shape.size();
  return node.is(kPermute) && node.get(kPermutation) == range(0, rank - 2) + Ints{rank - 1, rank - 2};
}

bool widens(const Node& node) {
  return node.is(kConvert) && is_half(node.inputs[0].dtype()) && node.outputs[0].dtype == DType::kFloat32;
}

}  // namespace

StoredMatrix::StoredMatrix(Value matrix) : source(matrix) {
  while (source.node().is(kIdentity) || transposes(source.node()) || widens(source.node())) {
    is_transposed ^= transposes(source.node());
    source = source.node().inputs[0];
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

bool is_embedding(const Node& node) {
  return looks_up_rows(node) && node.origin && node.origin->op.starts_with("aten.embedding.");
}

TiedLayers find_tied_layers(const Graph& graph) {
  const auto bytes_behind = [](Value x) {
    while (!x.node().inputs.empty()) x = x.node().inputs[0];
    return x.node().data.text();
  };
  TiedLayers tied;
  std::multimap<std::pair<int64_t, int64_t>, const Node*> by_shape;
  for_each_node(graph.body, [&](const Node& node) {
    if (looks_up_rows(node)) tied[&node] = nullptr;
    const Value weight = node.is(kMatmul) && !node.is_static ? node.inputs[steps::Layer::kWeight] : Value();
    if (weight && weight.node().is_static && weight.rank() == 2)
      by_shape.insert({{weight.size(1).constant(), weight.size(0).constant()}, &node});
  });
  for (auto& [embedding, layer] : tied) {
    const Value table = embedding->inputs[steps::Gather::kX];
    const std::string_view own = bytes_behind(table);
    auto [entry, end] = by_shape.equal_range({table.size(0).constant(), table.size(1).constant()});
    for (; entry != end && layer == nullptr && !own.empty(); ++entry) {
      // Comparing a mapped file with itself would bring it into memory.
      const std::string_view other = bytes_behind(entry->second->inputs[steps::Layer::kWeight]);
      if (other.size() == own.size() && (other.data() == own.data() || other == own)) layer = entry->second;
    }
  }
  return tied;
}

Value rows_looked_up(const Node& node) { return flatten(unexpanded(node.inputs[1])); }

}  // namespace rushlight::compiler

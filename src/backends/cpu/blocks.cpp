// Fusion of layers whose weights are in blocks.

#include <utility>

#include "backends/cpu/rules.h"
#include "base/text.h"

namespace rushlight::cpu {
namespace {

using steps::kBlockPanel;
using enum steps::Layer::Input;

/// Whole panels of a `block_matmul` that only multiplies, and perhaps adds a bias.
struct Projection {
  const Node* layer = nullptr;
  int64_t first = 0;
  int64_t count = 0;

  explicit Projection(Value x) {
    if (x.rank() == 0 || !x.size(-1).is_constant()) return;
    const std::optional<Size> start = start_along(-1, x);
    const Node* found = made_by(kBlockMatmul, start ? x.node().inputs[0] : x);
    if (found == nullptr || found->inputs.size() > kResidual || found->has(steps::Layer::kActivation) ||
        (start && (!start->is_constant() || start->constant() % kBlockPanel != 0)))
      return;
    layer = found;
    first = start ? start->constant() : 0;
    count = x.size(-1).constant();
  }

  bool goes_with(const Projection& other) const {
    return layer != nullptr && other.layer != nullptr && layer->inputs[0] == other.layer->inputs[0] &&
           layer->parent == other.layer->parent &&
           layer->get(steps::InBlocks::kBits) == other.layer->get(steps::InBlocks::kBits);
  }
  Value weights() const {
    return slice(layer->inputs[kWeight], 0, first / kBlockPanel, ceil_div(count, kBlockPanel));
  }
  Value bias() const {
    return layer->optional(kBias) ? slice(layer->inputs[kBias], 0, first, count) : Value();
  }
};

/// The attributes of the first part's layer, for one in which the parts start at these columns.
Attributes attributes_of(const List<Projection>& parts, const Ints& starts) {
  using steps::Adaptable;
  List<std::string> modules;
  Ints columns;
  for (int64_t i = 0; i < parts.size(); ++i) {
    if (!parts[i].layer->has(Adaptable::kModules)) continue;
    modules.push_back(parts[i].layer->get(Adaptable::kModules));
    columns = columns + Ints{parts[i].first, starts[i], parts[i].count};
  }
  const Attributes& own = parts[0].layer->attributes;
  return modules.empty() ? own
                         : own + Attributes{{Adaptable::kModules, join(modules, "\n")},
                                            {Adaptable::kModuleColumns, columns}};
}

Values fuse_gate(const Node& node) {
  if (node.kind() != "mul") return {};
  for (const int64_t side : {0, 1}) {
    const Node* function = single_use_producer(kUnary, node.inputs[side]);
    if (function == nullptr || function->inputs[0].node().uses != 1 || node.inputs[1 - side].node().uses != 1)
      continue;
    const Projection gate(function->inputs[0]);
    const Projection other(node.inputs[1 - side]);
    if (!gate.goes_with(other) || other.layer->optional(kBias) || gate.layer->parent != node.parent) continue;
    const Attributes attributes = attributes_of({gate, other}, {0, gate.count}) + as_activation(*function);
    return {emit_for(*gate.layer, kBlockMatmul,
                     {gate.layer->inputs[0], gate.weights(), gate.bias(), {}, other.weights()},
                     node.outputs[0], attributes)};
  }
  return {};
}

Values fuse_bias(const Node& node) {
  if (node.kind() != "add") return {};
  for (const int64_t side : {0, 1}) {
    const Node* layer = open_layer(node.inputs[side], {&kBlockMatmul});
    if (layer == nullptr || layer->inputs.size() > kBias) continue;
    if (const Value bias = as_channel_vector(node.inputs[1 - side], -1))
      return {remake(*layer, layer->inputs + Values{bias})};
  }
  return {};
}

/// The slices of one layer that does the work of these.
Values merged(const List<Projection>& parts) {
  const Node& first = *parts[0].layer;
  const bool has_bias = std::ranges::any_of(parts, [](const Projection& part) { return bool(part.bias()); });
  const Value weights = concat(parts.map([](const Projection& part) { return part.weights(); }), 0);
  const Values biases = parts.map([](const Projection& part) {
    const int64_t width = round_up(part.count, kBlockPanel);
    return part.bias() ? fit(part.bias(), 0, width) : full({width}, 0, DType::kFloat32);
  });
  int64_t end = 0;
  const Ints starts = parts.map(
      [&](const Projection& part) { return std::exchange(end, end + round_up(part.count, kBlockPanel)); });
  const Value whole = emit(kBlockMatmul, {first.inputs[0], weights, has_bias ? concat(biases, 0) : Value()},
                           {DType::kFloat32, first.outputs[0].shape.with(-1, weights.size(0) * kBlockPanel)},
                           attributes_of(parts, starts));
  return range(0, parts.size()).map([&](int64_t i) { return slice(whole, -1, starts[i], parts[i].count); });
}

}  // namespace

List<Rule> block_fusions() {
  return {{"fuse a bias", &kBinary, fuse_bias}, {"fuse a gated linear unit", &kBinary, fuse_gate}};
}

void merge_projections(Graph& graph) {
  ValueMap<List<Projection>> by_input;
  for (Node& node : graph.body.nodes) {
    if (!node.is(kBlockMatmul) || (node.optional(kBias) && !node.inputs[kBias].node().is_static)) continue;
    const Projection part(Value(node, 0));
    List<Projection>& others = by_input[node.inputs[0]];
    if (part.goes_with(others.empty() ? part : others[0])) others.push_back(part);
  }
  std::erase_if(by_input, [](const auto& entry) { return entry.second.size() < 2; });
  if (by_input.empty()) return;
  // With all constants at the front, the first of the layers can read the weights of the others.
  std::list<Node> constants;
  for (auto position = graph.body.nodes.begin(); position != graph.body.nodes.end();) {
    const auto node = position++;
    if (node->is_static) constants.splice(constants.end(), graph.body.nodes, node);
  }
  graph.body.nodes.splice(graph.body.nodes.begin(), constants);
  ValueMap<Value> replacements;
  for (auto position = graph.body.nodes.begin(); position != graph.body.nodes.end(); ++position) {
    const auto found = position->is(kBlockMatmul) ? by_input.find(position->inputs[0]) : by_input.end();
    if (found == by_input.end() || found->second[0].layer != &*position) continue;
    const Cursor cursor(graph, graph.body, position, position->origin);
    const Values slices = merged(found->second);
    for (int64_t i = 0; i < slices.size(); ++i)
      replacements[{const_cast<Node&>(*found->second[i].layer), 0}] = slices[i];
  }
  replace_uses(graph, replacements);
}

}  // namespace rushlight::cpu

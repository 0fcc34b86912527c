#include <utility>

#include "backends/cpu/language/language.h"
#include "compiler/passes/passes.h"
#include "ir/ops.h"
#include "kernels/blocks.h"

namespace rushlight::compiler {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)
using kernels::kBlockPanel;

constexpr int64_t kBias = 2;
constexpr int64_t kResidual = 3;

/// Where `x` starts along `axis` of its input, if it is a slice that takes all of the other axes.
std::optional<Size> start_along(int64_t axis, Value x) {
  const Node* node = made_by(kSlice, x);
  if (node == nullptr || node->sizes("step") != Shape(x.rank(), 1) ||
      x.shape().without(axis) != node->inputs[0].shape().without(axis))
    return std::nullopt;
  return node->sizes("start")[axis];
}

/// What `x` is the negative of, or null.
Value negated(Value x) {
  const Node* product = of_kind(kBinary, "mul", x);
  if (product != nullptr && literal_of(product->inputs[1]) == -1) return product->inputs[0];
  const Node* negative = of_kind(kUnary, "neg", x);
  return negative != nullptr ? negative->inputs[0] : Value();
}

/// `x`, if this is concat(-b, a) of its halves a and b.
Value turned(Value y) {
  const Node* joined = made_by(kConcat, y);
  if (joined == nullptr || joined->inputs.size() != 2 || joined->integer("axis") != y.rank() - 1) return {};
  const Value second = negated(joined->inputs[0]);
  const Value first = joined->inputs[1];
  if (!second || start_along(-1, first) != Size(0) || start_along(-1, second) != first.size(-1)) return {};
  const Value x = first.node().inputs[0];
  return second.node().inputs[0] == x && second.shape() == first.shape() && x.shape() == y.shape() ? x
                                                                                                   : Value();
}

Values recognise_rotary(const Node& node) {
  if (node.text("kind") != "add" || node.outputs[0].dtype != DType::kFloat32 || node.is_static) return {};
  for (const int64_t side : {0, 1}) {
    const Node* straight = of_kind(kBinary, "mul", node.inputs[side]);
    const Node* crossed = of_kind(kBinary, "mul", node.inputs[1 - side]);
    for (const int64_t i : straight != nullptr && crossed != nullptr ? Ints{0, 1} : Ints()) {
      const Value x = turned(crossed->inputs[i]);
      if (x && straight->inputs.contains(x))
        return {emit(kRope, {x, straight->inputs[straight->inputs[0] == x ? 1 : 0], crossed->inputs[1 - i]},
                     x.type())};
    }
  }
  return {};
}

Values narrow_to_position(const Node& node) {
  const Value whole = node.inputs[0];
  const Shape& shape = node.outputs[0].shape;
  const Node* maker = single_use_producer(*whole.node().primitive, whole);
  if (maker == nullptr || maker->is_static || whole.rank() < 2 || whole.dtype() != DType::kFloat32 ||
      shape != whole.shape().with(-2, 1) || whole.size(-2) == 1)
    return {};
  const bool is_elementwise = maker->is(kUnary) || maker->is(kBinary);
  const bool is_layer = maker->is(kBlockMatmul) || (maker->is(kMatmul) && maker->inputs[1].rank() == 2);
  if (!is_elementwise && !is_layer && !maker->is(kNorm)) return {};
  Values inputs = maker->inputs;
  for (int64_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i] || !(is_elementwise || i == 0 || i == kResidual)) continue;
    inputs[i] = inputs[i].node().is(kExpand) &&
                        (unexpanded(inputs[i]).rank() < 2 || unexpanded(inputs[i]).size(-2) == 1)
                    ? expand(unexpanded(inputs[i]), shape)
                    : slice(inputs[i], -2, node.sizes("start")[-2], 1);
  }
  const Value result = emit(*maker->primitive, inputs, node.outputs[0], maker->attributes);
  result.node().origin = maker->origin;
  return {result};
}

/// Whole panels of a `block_matmul` that only multiplies, and perhaps adds a bias.
struct Projection {
  const Node* layer = nullptr;
  int64_t first = 0;
  int64_t count = 0;

  explicit Projection(Value x) {
    if (x.rank() == 0 || !x.size(-1).is_constant()) return;
    const std::optional<Size> start = start_along(-1, x);
    const Node* found = made_by(kBlockMatmul, start ? x.node().inputs[0] : x);
    if (found == nullptr || found->inputs.size() > kResidual || found->has("activation") ||
        (start && (!start->is_constant() || start->constant() % kBlockPanel != 0)))
      return;
    layer = found;
    first = start ? start->constant() : 0;
    count = x.size(-1).constant();
  }

  bool goes_with(const Projection& other) const {
    return layer != nullptr && other.layer != nullptr && layer->inputs[0] == other.layer->inputs[0] &&
           layer->parent == other.layer->parent && layer->integer("bits") == other.layer->integer("bits");
  }
  Value weights() const {
    return slice(layer->inputs[1], 0, first / kBlockPanel, ceil_div(count, kBlockPanel));
  }
  Value bias() const {
    return layer->optional(kBias) ? slice(layer->inputs[kBias], 0, first, count) : Value();
  }
};

Values fuse_gate(const Node& node) {
  for (const int64_t side : node.text("kind") == "mul" ? Ints{0, 1} : Ints()) {
    const Node* function = single_use_producer(kUnary, node.inputs[side]);
    if (function == nullptr || function->inputs[0].node().uses != 1 || node.inputs[1 - side].node().uses != 1)
      continue;
    const Projection gate(function->inputs[0]);
    const Projection other(node.inputs[1 - side]);
    if (!gate.goes_with(other) || other.layer->optional(kBias) || gate.layer->parent != node.parent) continue;
    Attributes attributes = gate.layer->attributes;
    attributes.insert({{"activation", function->text("kind")},
                       {"alpha", function->real("alpha")},
                       {"beta", function->real("beta")}});
    const Value result =
        emit(kBlockMatmul, {gate.layer->inputs[0], gate.weights(), gate.bias(), {}, other.weights()},
             node.outputs[0], attributes);
    result.node().origin = gate.layer->origin;
    return {result};
  }
  return {};
}

Values fuse_bias(const Node& node) {
  for (const int64_t side : node.text("kind") == "add" ? Ints{0, 1} : Ints()) {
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
  const Value whole = emit(kBlockMatmul, {first.inputs[0], weights, has_bias ? concat(biases, 0) : Value()},
                           {DType::kFloat32, first.outputs[0].shape.with(-1, weights.size(0) * kBlockPanel)},
                           first.attributes);
  int64_t start = 0;
  return parts.map([&](const Projection& part) {
    return slice(whole, -1, std::exchange(start, start + round_up(part.count, kBlockPanel)), part.count);
  });
}

}  // namespace

Rule rope_recognition() { return {"recognise a rotary embedding", &kBinary, recognise_rotary}; }

Rule position_narrowing() { return {"compute only the position that is used", &kSlice, narrow_to_position}; }

List<Rule> block_fusions() {
  return {{"fuse a bias", &kBinary, fuse_bias}, {"fuse a gate", &kBinary, fuse_gate}};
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

}  // namespace rushlight::compiler

// Joins the layers of an inverted residual block. It runs on packed weights, after all other fusion.

#include "compiler/passes/passes.h"
#include "ir/ops.h"

namespace rushlight::compiler {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

/// Packed, with one group and no gate.
bool is_plain_pointwise(const Node& node) {
  if (!node.has("panel") || node.has("input_scale") || node.optional(4) || node.sizes("groups")[0] != 1)
    return false;
  const Window window = Window::of(node);
  const Shape none(window.before.size(), 0);
  return product(node.inputs[1].shape().from(2).before(-2)) == 1 && product(window.stride) == 1 &&
         window.before == none && window.after == none;
}

Attributes joined(const Node& first, const std::string& prefix, const Node& next) {
  Attributes attributes = first.attributes;
  attributes[prefix + "input"] = next.inputs[0].shape();
  for (const auto& [name, value] : next.attributes) attributes[prefix + name] = value;
  return attributes;
}

Values expand_into_depthwise(const Node& node) {
  const Node* first = single_use_producer(kConv, node.inputs[0]);
  if (first == nullptr || !is_depthwise(node) || node.optional(3) || node.inputs[0].rank() != 4 ||
      !first->has("panel") || first->sizes("groups")[0] != 1 || first->optional(3) || first->optional(4))
    return {};
  return {emit(kInvertedResidual,
               {first->inputs[0], first->inputs[1], first->optional(2), node.inputs[1], node.optional(2)},
               node.outputs[0], joined(*first, "then_", node))};
}

Values take_projection(const Node& node) {
  const Node* before = single_use_producer(kInvertedResidual, node.inputs[0]);
  if (before == nullptr || before->outputs.size() > 1 || before->optional(5) || !is_plain_pointwise(node))
    return {};
  const Values inputs = range(0, 5).map([&](int64_t i) { return before->optional(i); });
  return {emit(kInvertedResidual, inputs + Values{node.inputs[1], node.optional(2), node.optional(3)},
               node.outputs[0], joined(*before, "last_", node))};
}

/// Squeeze-and-excite scales each channel of each image.
Values take_gate(const Node& node) {
  const Node* product = single_use_producer(kBinary, node.inputs[0]);
  if (product == nullptr || product->text("kind") != "mul" || !is_plain_pointwise(node)) return {};
  for (const int64_t side : {0, 1}) {
    const Value x = product->inputs[side];
    const Value gate = unexpanded(product->inputs[1 - side]);
    if (x.size(1) != 1 && gate.shape() == x.shape().before(2) + Shape(x.rank() - 2, 1))
      return {remake(
          node, {x, node.inputs[1], node.optional(2), node.optional(3), reshape(gate, x.shape().before(2))})};
  }
  return {};
}

/// The step gains a result, and keeps its other users.
Values take_means(const Node& node) {
  Node& layer = node.inputs[0].node();
  if (!layer.is(kInvertedResidual) || layer.optional(5) || node.inputs[0].index() != 0 ||
      node.text("kind") != "mean" || node.outputs[0].shape != node.inputs[0].shape().before(2) + Shape{1, 1})
    return {};
  layer.outputs = {layer.outputs[0], node.outputs[0]};
  return {Value(layer, 1)};
}

}  // namespace

List<Rule> cpu_chains() {
  return {{"join a convolution to the depthwise one after it", &kConv, expand_into_depthwise},
          {"join a pointwise convolution to the two before it", &kConv, take_projection},
          {"let a convolution gate its input", &kConv, take_gate},
          {"let a convolution average its results", &kReduce, take_means}};
}

}  // namespace rushlight::compiler

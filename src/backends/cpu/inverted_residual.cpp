// Joins the layers of an inverted residual block. It runs on packed weights, after all other fusion.

#include "backends/cpu/rules.h"

namespace rushlight::cpu {
namespace {

using Fused = steps::InvertedResidual;
using enum steps::Layer::Input;
constexpr uint8_t kGate = steps::Conv::kGate;
constexpr const Primitive& kInvertedResidual = kPrimitive<Fused>;

/// With one group and no gate.
bool is_plain_pointwise(const Node& node) {
  if (node.has(steps::Conv::kInputScale) || node.optional(kGate) || node.size(steps::Conv::kGroups) != 1)
    return false;
  const Window window = Window::of(node);
  const Shape none(window.before.size(), 0);
  return product(node.inputs[kWeight].shape().from(2).before(-2)) == 1 && product(window.stride) == 1 &&
         window.before == none && window.after == none;
}

Attributes joined(const Node& first, std::string_view prefix, const Node& next) {
  return first.attributes +
         (next.attributes + Attributes{{Fused::kInputShape, next.inputs[kX].shape()}}).with_prefix(prefix);
}

Values expand_into_depthwise(const Node& node) {
  const Node* first = single_use_producer(kPackedConv, node.inputs[kX]);
  if (first == nullptr || !is_depthwise(node) || node.optional(kResidual) || node.inputs[kX].rank() != 4 ||
      first->size(steps::Conv::kGroups) != 1 || first->optional(kResidual) || first->optional(kGate))
    return {};
  return {emit(kInvertedResidual,
               {first->inputs[kX], first->inputs[kWeight], first->optional(kBias), node.inputs[kWeight],
                node.optional(kBias)},
               node.outputs[0], joined(*first, Fused::kDepthwisePrefix, node))};
}

Values take_projection(const Node& node) {
  const Node* before = single_use_producer(kInvertedResidual, node.inputs[kX]);
  if (before == nullptr || before->outputs.size() > 1 || before->optional(Fused::kProjection) ||
      !is_plain_pointwise(node))
    return {};
  const Values inputs = range(0, Fused::kProjection).map([&](int64_t i) { return before->optional(i); });
  return {emit(kInvertedResidual,
               inputs + Values{node.inputs[kWeight], node.optional(kBias), node.optional(kResidual)},
               node.outputs[0], joined(*before, Fused::kProjectionPrefix, node))};
}

/// Squeeze-and-excite scales each channel of each image.
Values take_gate(const Node& node) {
  const Node* product = single_use_producer(kBinary, node.inputs[kX]);
  if (product == nullptr || product->kind() != "mul" || !is_plain_pointwise(node)) return {};
  for (const int64_t side : {0, 1}) {
    const Value x = product->inputs[side];
    const Value gate = unexpanded(product->inputs[1 - side]);
    if (x.size(1) != 1 && gate.shape() == x.shape().before(2) + Shape(x.rank() - 2, 1))
      return {remake(node, {x, node.inputs[kWeight], node.optional(kBias), node.optional(kResidual),
                            reshape(gate, x.shape().before(2))})};
  }
  return {};
}

/// The step gains a result, and keeps its other users.
Values take_means(const Node& node) {
  Node& layer = node.inputs[0].node();
  if (!layer.is(kInvertedResidual) || layer.optional(Fused::kProjection) || node.inputs[0].index() != 0 ||
      node.kind() != "mean" || node.outputs[0].shape != node.inputs[0].shape().before(2) + Shape{1, 1})
    return {};
  layer.outputs = {layer.outputs[0], node.outputs[0]};
  return {Value(layer, 1)};
}

}  // namespace

List<Rule> inverted_residual_fusions() {
  return {{"join a convolution to the depthwise one after it", &kConv, expand_into_depthwise},
          {"join a pointwise convolution to the two before it", &kPackedConv, take_projection},
          {"let a convolution gate its input", &kPackedConv, take_gate},
          {"let a convolution average its results", &kReduce, take_means}};
}

}  // namespace rushlight::cpu

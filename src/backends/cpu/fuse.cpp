#include "backends/cpu/rules.h"

namespace rushlight::cpu {
namespace {

using Layers = List<const Primitive*>;

/// Empty if the layer has no room for it.
Value with_residual(const Node& layer, Value residual, const Layers& layers) {
  if (const Value present = layer.optional(steps::Layer::kResidual)) {
    // A call may have become a sum of layers, of which the first has room.
    const Node* first = open_layer(present, layers);
    residual = first != nullptr && layer.origin && first->origin == layer.origin
                   ? with_residual(*first, residual, layers)
                   : Value();
    if (!residual) return {};
  }
  return remake(layer, layer.inputs.before(steps::Layer::kBias) +
                           Values{layer.optional(steps::Layer::kBias), residual} +
                           layer.inputs.from(steps::Layer::kResidual + 1));
}

Values fuse_residual(const Node& node, const Layers& layers) {
  if (node.kind() != "add") return {};
  for (const int64_t side : {0, 1}) {
    const Node* layer = open_layer(node.inputs[side], layers);
    const Value residual = node.inputs[1 - side];
    if (layer == nullptr || (layer->is(kConv) && is_depthwise(*layer)) ||
        made_by(kExpand, residual) != nullptr)
      continue;
    if (const Value fused = with_residual(*layer, residual, layers)) return {fused};
  }
  return {};
}

Values fuse_activation(const Node& node, const Layers& layers) {
  const Node* layer = open_layer(node.inputs[0], layers);
  if (layer == nullptr || is_adapted_last(*layer)) return {};
  return {remake(*layer, layer->inputs, as_activation(node))};
}

/// The node that joins the several layers into which one call was decomposed, or null.
const Node* joined_layers(Value x, const Layers& layers) {
  const Node* join = single_use_producer(kConcat, x);
  const auto is_layer = [&](Value part) {
    return part.node().origin == join->origin && open_layer(part, layers) != nullptr;
  };
  return join != nullptr && join->origin && std::ranges::any_of(join->inputs, is_layer) ? join : nullptr;
}

/// Brings the activation to layers whose results are only rearranged, as a transposed convolution's are.
Values activate_before_view(const Node& node, const Layers& layers) {
  const auto view_behind = [](Value x) {
    const Node& view = x.node();
    const bool rearranges = view.is(kReshape) || view.is(kPermute) || view.is(kSlice);
    return rearranges ? single_use_producer(*view.primitive, x) : nullptr;
  };
  const auto activate = [&](Value x) { return emit(kUnary, {x}, x.type(), node.attributes); };
  if (const Node* join = joined_layers(node.inputs[0], layers))
    return {remake(*join, join->inputs.map(activate))};
  const Node* last = view_behind(node.inputs[0]);
  Value source = node.inputs[0];
  while (const Node* view = view_behind(source)) source = view->inputs[0];
  if (last == nullptr || (open_layer(source, layers) == nullptr && joined_layers(source, layers) == nullptr))
    return {};
  return {remake(*last, {activate(last->inputs[0])})};
}

}  // namespace

Attributes as_activation(const Node& unary) {
  return {{steps::Layer::kActivation, unary.kind()},
          {steps::Layer::kAlpha, unary.get(steps::Unary::kAlpha)},
          {steps::Layer::kBeta, unary.get(steps::Unary::kBeta)}};
}

List<Rule> epilogue_fusions(const Layers& layers) {
  return {
      {"fuse a residual addition", &kBinary,
       [layers](const Node& node) { return fuse_residual(node, layers); }},
      {"fuse an activation", &kUnary, [layers](const Node& node) { return fuse_activation(node, layers); }},
      {"activate before a view", &kUnary,
       [layers](const Node& node) { return activate_before_view(node, layers); }},
  };
}

}  // namespace rushlight::cpu

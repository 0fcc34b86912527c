#include "backends/cpu/rules.h"
#include "backends/cpu/stored_weights.h"

namespace rushlight::cpu {
namespace {

bool can_pack(const Node& node) {
  const Value weight = node.inputs[steps::Layer::kWeight];
  return !node.is_static && weight.node().is_static && weight.dtype() == DType::kFloat32 &&
         weight.count() != 0;
}

/// `weight` ends in the depth, and has the output channels along `axis`.
Values with_panels(const Node& node, Value weight, int64_t axis) {
  const StoredWeights stored(weight, precision_of(node), {.columns = weight.size(axis).constant()});
  return {emit(node.is(kConv) ? kPackedConv : kPackedMatmul,
               node.inputs.with(steps::Layer::kWeight, stored.packed(axis)), node.outputs[0],
               node.attributes + stored.attributes())};
}

/// For a product of two activations.
Values allow_bfloat16(const Node& node) {
  if (node.is_static || precision_of(node) != Precision::kBfloat16 ||
      node.has(steps::WithArithmetic::kArithmetic))
    return {};
  return {remake(node, node.inputs, {{steps::WithArithmetic::kArithmetic, "bfloat16"}})};
}

Values pack_matmul(const Node& node) {
  if (!can_pack(node) || node.inputs[steps::Layer::kWeight].rank() != 2) return allow_bfloat16(node);
  return with_panels(node, transpose(node.inputs[steps::Layer::kWeight]), 0);
}

Values pack_conv(const Node& node) {
  if (!can_pack(node) || is_depthwise(node)) return {};
  const Value weight = move_axis(node.inputs[steps::Layer::kWeight], 1, -1);
  const Size groups = node.size(steps::Conv::kGroups);
  return with_panels(
      node, reshape(weight, weight.shape().replacing(0, {groups, floor_div(weight.size(0), groups)})), 1);
}

/// The rows are sorted by their experts, so that each of those is read once.
Values lower_experts(const Node& node) {
  using enum steps::ExpertMatmul::Input;
  const Value order = argsort(node.inputs[kExpert], 0, node.outputs[0].shape[0]);
  Values inputs{take(node.inputs[kX], 0, order), node.inputs[kWeight], take(node.inputs[kExpert], 0, order)};
  Value sorted;
  if (node.has(steps::InBlocks::kBits)) {
    sorted = emit(kPrimitive<steps::ExpertBlockMatmul>, inputs, node.outputs[0], node.attributes);
  } else {
    const StoredWeights stored(inputs[kWeight], precision_of(node),
                               {.columns = inputs[kWeight].size(1).constant()});
    sorted = emit(kPrimitive<steps::ExpertMatmul>, inputs.with(kWeight, stored.packed(1)), node.outputs[0],
                  stored.attributes());
  }
  return {take(sorted, 0, argsort(order, 0, order.size(0)))};
}

}  // namespace

Rule expert_lowering() { return {"run each expert on its own rows", &kExperts, lower_experts}; }

Value in_panels(Value weight, int64_t axis, int64_t width) {
  const Size panels = ceil_div(weight.size(axis), width);
  return move_axis(
      reshape(fit(weight, axis, panels * width), weight.shape().replacing(axis, {panels, width})), axis + 1,
      -1);
}

List<Rule> packing() {
  return {{"pack a matmul's weights", &kMatmul, pack_matmul},
          {"pack a convolution's weights", &kConv, pack_conv},
          {"let attention multiply in bfloat16", &kAttention, allow_bfloat16}};
}

}  // namespace rushlight::cpu

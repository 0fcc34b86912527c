// Packing is only padding and views. As they are of constants, the writer computes them into the file.

#include "backends/cpu/rules.h"
#include "compiler/evaluate.h"

namespace rushlight::cpu {
namespace {

bool can_pack(const Node& node) {
  const Value weight = node.inputs[steps::Layer::kWeight];
  return !node.is_static && weight.node().is_static && weight.dtype() == DType::kFloat32 &&
         weight.count() != 0;
}

/// Weights stay as they are if float16 cannot hold one, or would keep few bits of all.
Value in_precision(Value weight, DType precision) {
  constexpr double kLargestHalf = 65504;
  constexpr double kTiny = 0x1p-10;
  return precision == DType::kFloat16 && compiler::holds_everywhere(abs(weight) <= kLargestHalf) &&
                 !compiler::holds_everywhere(abs(weight) < kTiny)
             ? convert(weight, precision)
             : weight;
}

Values with_panels(const Node& node, Value weight, int64_t axis) {
  const int64_t width = weight.dtype() == DType::kFloat16 ? steps::kHalfPanel : steps::kPanel;

  return {emit(node.is(kConv) ? kPackedConv : kPackedMatmul,
               node.inputs.with(steps::Layer::kWeight, in_panels(weight, axis, width)), node.outputs[0],
               node.attributes + Attributes{{steps::Layer::kPanelWidth, width}})};
}

Values pack_matmul(const Node& node, DType precision) {
  if (!can_pack(node) || node.inputs[steps::Layer::kWeight].rank() != 2) return {};
  return with_panels(node, in_precision(transpose(node.inputs[steps::Layer::kWeight]), precision), 0);
}

Values pack_conv(const Node& node, DType precision) {
  if (!can_pack(node) || is_depthwise(node)) return {};
  const Value weight = move_axis(node.inputs[steps::Layer::kWeight], 1, -1);
  const Size groups = node.size(steps::Conv::kGroups);
  const Value grouped =
      reshape(weight, weight.shape().replacing(0, {groups, floor_div(weight.size(0), groups)}));
  // The float16 microkernel takes eight channels at a time.
  return with_panels(node, weight.size(-1).low() < 8 ? grouped : in_precision(grouped, precision), 1);
}

}  // namespace

Value in_panels(Value weight, int64_t axis, int64_t width) {
  const Size panels = ceil_div(weight.size(axis), width);
  return move_axis(
      reshape(fit(weight, axis, panels * width), weight.shape().replacing(axis, {panels, width})), axis + 1,
      -1);
}

List<Rule> packing(DType precision) {
  return {{"pack a matmul's weights", &kMatmul,
           [precision](const Node& node) { return pack_matmul(node, precision); }},
          {"pack a convolution's weights", &kConv,
           [precision](const Node& node) { return pack_conv(node, precision); }}};
}

}  // namespace rushlight::cpu

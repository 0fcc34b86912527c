// Packing is only padding and views. As they are of constants, the writer computes them into the file.

#include "compiler/evaluate.h"
#include "compiler/passes/passes.h"
#include "ir/ops.h"
#include "kernels/tuned.h"

namespace rushlight::compiler {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

bool can_pack(const Node& node) {
  const Value weight = node.inputs[1];
  return !node.has("panel") && !node.is_static && weight.node().is_static &&
         weight.dtype() == DType::kFloat32 && weight.count() != 0;
}

/// Weights stay as they are if float16 cannot hold one, or would keep few bits of all.
Value in_precision(Value weight, DType precision) {
  constexpr double kLargestHalf = 65504;
  constexpr double kTiny = 0x1p-10;
  return precision == DType::kFloat16 && holds_everywhere(abs(weight) <= kLargestHalf) &&
                 !holds_everywhere(abs(weight) < kTiny)
             ? convert(weight, precision)
             : weight;
}

/// Splits an axis of the weights into panels, whose columns become the last axis.
Values with_panels(const Node& node, Value weight, int64_t axis) {
  const int64_t width = weight.dtype() == DType::kFloat16 ? kernels::kHalfPanel : kernels::kPanel;
  const Size panels = ceil_div(weight.size(axis), width);
  const Value split =
      reshape(fit(weight, axis, panels * width), weight.shape().replacing(axis, {panels, width}));
  return {remake(node, node.inputs.with(1, move_axis(split, axis + 1, -1)), {{"panel", width}})};
}

Values pack_matmul(const Node& node, DType precision) {
  if (!can_pack(node) || node.inputs[1].rank() != 2) return {};
  return with_panels(node, in_precision(transpose(node.inputs[1]), precision), 0);
}

Values pack_conv(const Node& node, DType precision) {
  if (!can_pack(node) || is_depthwise(node)) return {};
  const Value weight = move_axis(node.inputs[1], 1, -1);
  const Size& groups = node.sizes("groups")[0];
  const Value grouped =
      reshape(weight, weight.shape().replacing(0, {groups, floor_div(weight.size(0), groups)}));
  // A tile in float16 takes eight channels at a time.
  return with_panels(node, weight.size(-1).low() < 8 ? grouped : in_precision(grouped, precision), 1);
}

}  // namespace

List<Rule> cpu_packing(DType precision) {
  return {{"pack a matmul's weights", &kMatmul,
           [precision](const Node& node) { return pack_matmul(node, precision); }},
          {"pack a convolution's weights", &kConv,
           [precision](const Node& node) { return pack_conv(node, precision); }}};
}

}  // namespace rushlight::compiler

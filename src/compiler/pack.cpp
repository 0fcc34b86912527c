// Packing is only padding and views. As they are of constants, the writer computes them into the file.

#include "compiler/passes.h"
#include "ir/ops.h"
#include "kernels/tuned.h"

namespace rushlight::compiler {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)
using kernels::kPanel;

bool can_pack(const Node& node) {
  const Value weight = node.inputs[1];
  return !node.has("panel") && !node.is_static && weight.node().is_static &&
         weight.dtype() == DType::kFloat32 && weight.count() != 0;
}

/// Splits an axis into panels, whose columns become the last axis.
Value into_panels(Value weight, int64_t axis) {
  const Size panels = ceil_div(weight.size(axis), kPanel);
  return move_axis(
      reshape(fit(weight, axis, panels * kPanel), weight.shape().replacing(axis, {panels, kPanel})), axis + 1,
      -1);
}

Values pack_matmul(const Node& node) {
  if (!can_pack(node) || node.inputs[1].rank() != 2) return {};
  return {remake(node, node.inputs.with(1, into_panels(transpose(node.inputs[1]), 0)), {{"panel", kPanel}})};
}

Values pack_conv(const Node& node) {
  if (!can_pack(node) || is_depthwise(node)) return {};
  const Value weight = move_axis(node.inputs[1], 1, -1);
  const Size& groups = node.sizes("groups")[0];
  const Value grouped =
      reshape(weight, weight.shape().replacing(0, {groups, floor_div(weight.size(0), groups)}));
  return {remake(node, node.inputs.with(1, into_panels(grouped, 1)), {{"panel", kPanel}})};
}

}  // namespace

List<Rule> cpu_packing() {
  return {{"pack a matmul's weights", &kMatmul, pack_matmul},
          {"pack a convolution's weights", &kConv, pack_conv}};
}

}  // namespace rushlight::compiler

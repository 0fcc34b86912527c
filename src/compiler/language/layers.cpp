// Experts, and the layers that an adapter can change.

#include "compiler/language/language.h"
#include "compiler/language/rows.h"
#include "ir/ops.h"

namespace rushlight::compiler {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)
using steps::Layer;

/// A product of each row with a matrix that it takes from a constant stack.
Values recognise_experts(const Node& node) {
  if (node.inputs.size() != 2 || node.outputs[0].shape.size() != 3 ||
      node.outputs[0].dtype != DType::kFloat32)
    return {};
  for (const int64_t side : {0, 1}) {
    const Value matrices = node.inputs[side];
    const Value x = node.inputs[1 - side];
    const Node* taken = made_by(kGather, unreshaped(matrices));
    if (taken == nullptr || taken->axis() != 0 || taken->is_static || matrices.rank() != 3 || x.rank() != 3)
      continue;
    const Value stack = taken->inputs[steps::Gather::kX];
    const Value expert = unexpanded(taken->inputs[1]);
    const Size& rows = matrices.size(0);
    if (!stack.node().is_static || expert.rank() != stack.rank() || expert.count() != rows ||
        expert.size(0) != rows || x.size(side == 0 ? 2 : 1) != 1 ||
        stack.count() != stack.size(0) * matrices.size(1) * matrices.size(2))
      continue;
    const Value stored = reshape(stack, matrices.shape().with(0, stack.size(0)));
    const Value weights = side == 0 ? stored : transpose(stored);
    const Value product =
        emit(kExperts, {flatten(x, 1), weights, flatten(expert)}, {DType::kFloat32, {rows, weights.size(1)}});
    return {reshape(product, node.outputs[0].shape)};
  }
  return {};
}

}  // namespace

Rule expert_recognition() { return {"recognise a mixture of experts", &kMatmul, recognise_experts}; }

void mark_adaptable(Graph& method) {
  if (has_conversions(method)) return;
  for (Node& node : method.body.nodes) {
    if (node.is_static || !node.origin || !(node.is(kBlockMatmul) || node.is(kMatmul))) continue;
    const Value weight = node.inputs[Layer::kWeight];
    const Node& before = node.inputs[Layer::kX].node();
    // An input that the quantizer has smoothed is no longer the one that an adapter was trained on.
    const bool is_smoothed = before.is(kBinary) && before.origin == node.origin;
    if (is_smoothed || !weight.node().is_static || (node.is(kMatmul) && weight.rank() != 2) ||
        node.outputs[0].dtype != DType::kFloat32)
      continue;
    node.attributes.set({steps::Adaptable::kModules, node.origin->module_path});
    node.attributes.set({steps::Adaptable::kModuleColumns, Shape{0, 0, node.outputs[0].shape[-1]}});
  }
}

}  // namespace rushlight::compiler

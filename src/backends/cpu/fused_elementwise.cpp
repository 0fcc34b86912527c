#include "backends/cpu/rules.h"

namespace rushlight::cpu {
namespace {

using Fused = steps::FusedElementwise;
constexpr const Primitive& kFusedElementwise = kPrimitive<Fused>;

bool is_stage(const Node& node) {
  return (node.is(kUnary) || node.is(kBinary)) && !node.is_static &&
         node.inputs[0].dtype() == DType::kFloat32 && node.outputs[0].dtype == DType::kFloat32;
}

struct Stages {
  Values inputs;
  Attributes attributes;
  int64_t count = 0;

  void add(const Node& node, Value previous = {}) {
    const Shape operands = node.inputs.map([&](Value x) -> Size {
      if (x == previous) return -1;
      if (!inputs.contains(x)) inputs.push_back(x);
      return std::ranges::find(inputs, x) - inputs.begin();
    });
    const Attributes own = node.attributes + Attributes{{Fused::kOperands, operands}};
    attributes = attributes + own.with_prefix(std::to_string(count++) + "_");
    attributes.set({Fused::kStages, count});
  }
};

Values add_stage(const Node& node) {
  if (!is_stage(node)) return {};
  for (const Value x : node.inputs) {
    const Node* before = single_use_producer(*x.node().primitive, x);
    if (before == nullptr || !(before->is(kFusedElementwise) || is_stage(*before))) continue;
    Stages stages;
    if (before->is(kFusedElementwise)) {
      stages = {before->inputs, before->attributes, before->get(Fused::kStages)};
    } else {
      stages.add(*before);
    }
    stages.add(node, x);
    if (stages.count <= Fused::kMostStages && stages.inputs.size() <= Fused::kStep.most_inputs())
      return {emit(kFusedElementwise, stages.inputs, node.outputs[0], stages.attributes)};
  }
  return {};
}

}  // namespace

Rule elementwise_fusion() { return {"join elementwise functions", nullptr, add_stage}; }

}  // namespace rushlight::cpu

#include "compiler/passes/passes.h"
#include "ir/ops.h"
#include "kernels/tuned.h"

namespace rushlight::compiler {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

bool is_stage(const Node& node) {
  return (node.is(kUnary) || node.is(kBinary)) && !node.is_static &&
         node.inputs[0].dtype() == DType::kFloat32 && node.outputs[0].dtype == DType::kFloat32;
}

struct Stages {
  Values inputs;
  Attributes attributes;
  int64_t count = 0;

  void add(const Node& node, Value previous = {}) {
    const std::string prefix = std::to_string(count++) + "_";
    for (const auto& [name, value] : node.attributes) attributes[prefix + name] = value;
    attributes[prefix + "operands"] = node.inputs.map([&](Value x) -> Size {
      if (x == previous) return -1;
      if (!inputs.contains(x)) inputs.push_back(x);
      return std::ranges::find(inputs, x) - inputs.begin();
    });
    attributes["stages"] = Size(count);
  }
};

Values extend_run(const Node& node) {
  for (const Value x : is_stage(node) ? node.inputs : Values()) {
    const Node* before = single_use_producer(*x.node().primitive, x);
    if (before == nullptr || !(before->is(kFusedElementwise) || is_stage(*before))) continue;
    Stages stages;
    if (before->is(kFusedElementwise)) {
      stages = {before->inputs, before->attributes, before->integer("stages")};
    } else {
      stages.add(*before);
    }
    stages.add(node, x);
    if (stages.count <= kernels::kMostFusedStages && stages.inputs.size() <= kernels::kMostFusedInputs)
      return {emit(kFusedElementwise, stages.inputs, node.outputs[0], stages.attributes)};
  }
  return {};
}

}  // namespace

Rule elementwise_fusion() { return {"join elementwise functions", nullptr, extend_run}; }

}  // namespace rushlight::compiler

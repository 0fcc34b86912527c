// Attention that is written out. Whatever it does to each score, such as masks, biases and soft caps, becomes
// the stages of one step, which never stores all the scores.

#include "backends/cpu/stages.h"

namespace rushlight::cpu {
namespace {

using Step = steps::Attention;

/// It only splits or joins the axes of the batch.
bool regroups(const Node& node) {
  return node.is(kReshape) && node.outputs[0].shape.from(-2) == node.inputs[0].shape().from(-2);
}

const Node* sole_producer(Value x) { return single_use_producer(*x.node().primitive, x); }

/// The results on the way from a product of two batches to `x`, or none.
Values path_from_product(Value x, int64_t stages_left) {
  const Node* node = x.dtype() == DType::kFloat32 && !x.node().is_static ? sole_producer(x) : nullptr;
  if (node == nullptr) return {};
  if (node->is(kMatmul)) return node->inputs[steps::Layer::kWeight].rank() == x.rank() ? Values{x} : Values();
  const std::optional<StageForm> form =
      regroups(*node) ? StageForm{DType::kFloat32, true, node->inputs} : stage_form(*node);
  if (!form || !form->is_exact || form->compute != DType::kFloat32 || form->stages > stages_left) return {};
  for (const Value operand : form->operands) {
    if (const Values path = path_from_product(operand, stages_left - form->stages); !path.empty())
      return path + Values{x};
  }
  return {};
}

Values fuse_attention(const Node& node) {
  const Value value = node.inputs[steps::Layer::kWeight];
  Value weights = node.inputs[steps::Layer::kX];
  if (node.is_static || node.inputs.size() != 2 || value.rank() != weights.rank()) return {};
  while (regroups(weights.node()) && sole_producer(weights) != nullptr) weights = weights.node().inputs[0];
  const Node* softmax = single_use_producer(kSoftmax, weights);
  if (softmax == nullptr || softmax->get(steps::Softmax::kLog)) return {};
  // One stage is kept for a mask that has become the product's bias.
  const Values path = path_from_product(softmax->inputs[0], Step::kMostStages - 1);
  if (path.empty()) return {};
  const Node& product = path[0].node();
  if (product.has(steps::Layer::kActivation) || product.optional(steps::Layer::kResidual)) return {};

  // Splitting an axis never takes a copy, so all takes the shape that has the most axes.
  const Shape shape = std::ranges::max(path, {}, &Value::rank).shape();
  const auto batched = [&](Value x) { return reshape(x, shape.before(-2) + x.shape().from(-2)); };
  const Value raw = batched(path[0]);
  StageBuilder stages(raw);
  Value scores = raw;
  if (const Value bias = product.optional(steps::Layer::kBias)) {
    scores = scores + bias;
    stages.add(scores.node());
  }
  for (int64_t i = 1; i < path.size(); ++i) {
    const Node& stage = path[i].node();
    if (regroups(stage)) continue;
    const Values inputs = stage.inputs.map([&](Value x) { return x == path[i - 1] ? scores : batched(x); });
    scores = emit(*stage.primitive, inputs, {DType::kFloat32, shape}, stage.attributes);
    stages.add(scores.node());
  }
  if (Step::kFirstSide + stages.operands().size() - 1 > int64_t{steps::kMostInputs}) return {};
  const Values inputs{batched(product.inputs[steps::Layer::kX]),
                      transpose(batched(product.inputs[steps::Layer::kWeight])), batched(value), Value()};
  const Value result =
      emit(kAttention, inputs + stages.operands().from(1), {DType::kFloat32, shape.with(-1, value.size(-1))},
           stages.attributes() + Attributes{{Step::kHiddenGivesNan, true}});
  return {reshape(result, node.outputs[0].shape)};
}

}  // namespace

Rule attention_fusion() {
  return {"fuse attention with what it does to its scores", &kMatmul, fuse_attention};
}

}  // namespace rushlight::cpu

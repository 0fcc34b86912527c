// Attention that is written out. Whatever it does to each score, such as masks, biases and soft caps, becomes
// the stages of one step, which never stores all the scores.

#include <utility>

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

/// What has been done to the scores so far. A first scaling and a first addition cost nothing in the product.
struct Scores {
  Value latest;
  StageBuilder stages;
  double scale = 1;
  Value mask;

  explicit Scores(Value product) : latest(product), stages(product) {}

  void add(Value next) {
    const Node& node = next.node();
    const Value before = std::exchange(latest, next);
    if (!stages.attributes().has(Step::kStages) && !mask && node.is(kBinary) && take(node, before)) {
      stages = StageBuilder(next);
    } else {
      stages.add(node);
    }
  }

  bool take(const Node& node, Value before) {
    const bool is_first = node.inputs[0] == before;
    const Value other = node.inputs[is_first ? 1 : 0];
    const double number = literal_of(other).value_or(0);
    if (node.kind() == "add" && !literal_of(other)) mask = other;
    if (!std::isnormal(number) || !(node.kind() == "mul" || (node.kind() == "div" && is_first)))
      return bool(mask);
    scale = node.kind() == "mul" ? scale * number : scale / number;
    return true;
  }
};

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
  Scores scores(batched(path[0]));
  if (const Value bias = product.optional(steps::Layer::kBias)) scores.add(scores.latest + bias);
  for (int64_t i = 1; i < path.size(); ++i) {
    const Node& stage = path[i].node();
    if (regroups(stage)) continue;
    const Values inputs =
        stage.inputs.map([&](Value x) { return x == path[i - 1] ? scores.latest : batched(x); });
    scores.add(emit(*stage.primitive, inputs, {DType::kFloat32, shape}, stage.attributes));
  }
  const Values sides = scores.stages.operands().from(1);
  if (Step::kFirstSide + sides.size() > int64_t{steps::kMostInputs}) return {};
  const Values inputs{batched(product.inputs[steps::Layer::kX]),
                      transpose(batched(product.inputs[steps::Layer::kWeight])), batched(value), scores.mask};
  const Attributes attributes{{Step::kScale, scores.scale}, {Step::kHiddenGivesNan, true}};
  const Value result = emit(kAttention, inputs + sides, {DType::kFloat32, shape.with(-1, value.size(-1))},
                            scores.stages.attributes() + attributes);
  return {reshape(result, node.outputs[0].shape)};
}

}  // namespace

Rule attention_fusion() {
  return {"fuse attention with what it does to its scores", &kMatmul, fuse_attention};
}

}  // namespace rushlight::cpu

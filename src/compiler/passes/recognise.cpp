// Finds the layers that a decomposition, or a model's own code, has spelled out.

#include "compiler/evaluate.h"
#include "compiler/passes/passes.h"
#include "ir/ops.h"

namespace rushlight::compiler {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

Value unreshaped(Value x) { return made_by(kReshape, x) != nullptr ? x.node().inputs[0] : x; }

/// The operand of a `binary` of this kind whose second is this number, or null.
Value beside(std::string_view kind, double number, Value x) {
  const Node* node = of_kind(kBinary, kind, x);
  return node != nullptr && literal_of(node->inputs[1]) == number ? node->inputs[0] : Value();
}

/// What is reduced along this one axis to give `x`, or null.
Value reduced_row(std::string_view kind, Value x, int64_t axis = -1) {
  const Node* node = x ? of_kind(kReduce, kind, unexpanded(x)) : nullptr;
  return node != nullptr && node->inputs[0].rank() >= -axis &&
                 node->outputs[0].shape == node->inputs[0].shape().with(axis, 1)
             ? node->inputs[0]
             : Value();
}

/// `x` without the number that it is multiplied or divided by, which goes into `scale`.
Value unscaled(Value x, double& scale) {
  const Node* node = made_by(kBinary, unreshaped(x));
  const std::optional<double> number = node != nullptr ? literal_of(node->inputs[1]) : std::nullopt;
  if (!number || !std::isnormal(*number) || (node->kind() != "mul" && node->kind() != "div")) return x;
  scale = node->kind() == "mul" ? scale * *number : scale / *number;
  return node->inputs[0];
}

/// Whether this is how PyTorch asks if a row of `scores` is all minus infinity.
bool finds_hidden_rows(Value condition, Value scores) {
  const Value is_seen = reduced_row("sum", beside("equal", 0, unexpanded(condition)));
  return beside("equal", -kInfinity, beside("equal", 0, is_seen)) == scores;
}

Values recognise_attention(const Node& node) {
  const Node* guard = made_by(kSelect, unreshaped(node.inputs[0]));
  const Node* weights =
      made_by(kSoftmax, guard != nullptr ? guard->inputs[steps::Select::kB] : unreshaped(node.inputs[0]));
  if (node.inputs.size() != 2 || weights == nullptr || weights->get(steps::Softmax::kLog) ||
      node.inputs[1].rank() != node.inputs[0].rank())
    return {};
  Value scores = weights->inputs[0];
  const Shape shape = scores.shape();
  if (shape.from(-2) != node.inputs[0].shape().from(-2) || unreshaped(node.inputs[0]).node().uses != 1)
    return {};
  if (guard != nullptr &&
      (literal_of(guard->inputs[steps::Select::kA]) != 0 || !finds_hidden_rows(guard->inputs[0], scores)))
    return {};

  // With no guard, a row that the mask hides gives NaN, and ours would give zeros.
  Value mask;
  if (const Node* sum = guard != nullptr ? of_kind(kBinary, "add", scores) : nullptr) {
    scores = sum->inputs[0];
    mask = sum->inputs[1];
  }
  double scale = 1;
  const Node* product = made_by(kMatmul, unreshaped(unscaled(scores, scale)));
  if (product == nullptr || product->inputs.size() != 2 ||
      product->outputs[0].shape.from(-2) != shape.from(-2) ||
      product->inputs[1].rank() != product->inputs[0].rank() ||
      ir::product(product->outputs[0].shape) != ir::product(shape))
    return {};
  const auto batched = [&](Value x, Value like) {
    return reshape(x, shape.before(-2) + like.shape().from(-2));
  };
  const Value query = batched(unscaled(product->inputs[0], scale), product->inputs[0]);
  const Value key = transpose(batched(unscaled(product->inputs[1], scale), product->inputs[1]));
  return {reshape(attention(query, key, batched(node.inputs[1], node.inputs[1]), mask, scale, false),
                  node.outputs[0].shape)};
}

/// x * rsqrt(mean(x * x) + epsilon), or with a division by the root.
Values recognise_norm(const Node& node) {
  const std::string& kind = node.kind();
  const Node* root = of_kind(kUnary, kind == "mul" ? "rsqrt" : "sqrt", unexpanded(node.inputs[1]));
  const Node* padded = root != nullptr && (kind == "mul" || kind == "div")
                           ? of_kind(kBinary, "add", root->inputs[0])
                           : nullptr;
  if (padded == nullptr) return {};
  const double epsilon = literal_of(padded->inputs[1]).value_or(-1);
  const Value x = node.inputs[0];
  if (epsilon < 0 || x.dtype() != DType::kFloat32) return {};
  for (int64_t axis = -1; axis >= -x.rank(); --axis) {
    const Node* square = of_kind(kBinary, "mul", reduced_row("mean", padded->inputs[0], axis));
    if (square == nullptr || square->inputs != Values{x, x}) continue;
    const Node* centered = of_kind(kBinary, "sub", x);
    const bool is_centered =
        centered != nullptr && reduced_row("mean", centered->inputs[1], axis) == centered->inputs[0];
    return {move_axis(
        norm(move_axis(is_centered ? centered->inputs[0] : x, axis, -1), {}, {}, epsilon, is_centered), -1,
        axis)};
  }
  return {};
}

Values fold_into_norm(const Node& node) {
  const bool scales = node.kind() == "mul";
  if (!scales && node.kind() != "add") return {};
  for (const int64_t side : {0, 1}) {
    const Node* moved = single_use_producer(kPermute, node.inputs[side]);
    const Node* layer = single_use_producer(kNorm, moved != nullptr ? moved->inputs[0] : node.inputs[side]);
    const Value other = node.inputs[1 - side];
    if (layer == nullptr || (!scales && layer->optional(steps::Norm::kBias)) ||
        !unexpanded(other).node().is_static || unexpanded(other).count() != layer->inputs[0].size(-1))
      continue;
    const Value vector =
        as_channel_vector(other, moved != nullptr ? moved->get(kPermutation).index_of(other.rank() - 1) : -1);
    if (!vector) continue;
    const Value weight = layer->optional(steps::Norm::kWeight);
    const Value bias = layer->optional(steps::Norm::kBias);
    if (scales && (weight || bias) && !holds_everywhere(abs(vector) < kInfinity)) continue;
    const Value result = remake(*layer, scales ? Values{layer->inputs[0], weight ? weight * vector : vector,
                                                        bias ? bias * vector : bias}
                                               : Values{layer->inputs[0], weight, vector});
    return {moved != nullptr ? remake(*moved, {result}) : result};
  }
  return {};
}

/// What `x` is the negative of, or null.
Value negated(Value x) {
  const Node* product = of_kind(kBinary, "mul", x);
  if (product != nullptr && literal_of(product->inputs[1]) == -1) return product->inputs[0];
  const Node* negative = of_kind(kUnary, "neg", x);
  return negative != nullptr ? negative->inputs[0] : Value();
}

/// `x`, if this is concat(-b, a) of its halves a and b.
Value before_rotation(Value y) {
  const Node* joined = made_by(kConcat, y);
  if (joined == nullptr || joined->inputs.size() != 2 || joined->axis() != y.rank() - 1) return {};
  const Value second = negated(joined->inputs[0]);
  const Value first = joined->inputs[1];
  if (!second || start_along(-1, first) != Size(0) || start_along(-1, second) != first.size(-1)) return {};
  const Value x = first.node().inputs[0];
  return second.node().inputs[0] == x && second.shape() == first.shape() && x.shape() == y.shape() ? x
                                                                                                   : Value();
}

Values recognise_rope(const Node& node) {
  if (node.kind() != "add" || node.outputs[0].dtype != DType::kFloat32 || node.is_static) return {};
  for (const int64_t side : {0, 1}) {
    const Node* straight = of_kind(kBinary, "mul", node.inputs[side]);
    const Node* crossed = of_kind(kBinary, "mul", node.inputs[1 - side]);
    if (straight == nullptr || crossed == nullptr) continue;
    for (const int64_t i : {0, 1}) {
      const Value x = before_rotation(crossed->inputs[i]);
      if (x && straight->inputs.contains(x))
        return {emit(kRope, {x, straight->inputs[straight->inputs[0] == x ? 1 : 0], crossed->inputs[1 - i]},
                     x.type())};
    }
  }
  return {};
}

}  // namespace

Rule rope_recognition() { return {"recognise RoPE", &kBinary, recognise_rope}; }

List<Rule> recognitions() {
  return {{"recognise attention", &kMatmul, recognise_attention},
          {"recognise a norm", &kBinary, recognise_norm},
          {"fold a scale or shift into its norm", &kBinary, fold_into_norm}};
}

}  // namespace rushlight::compiler

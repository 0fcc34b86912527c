#include "backends/cpu/integer/integer.h"

#include "compiler/passes/expansions.h"

namespace rushlight::cpu {
namespace {

/// A node like this one on inputs of another type.
Value on_integers(const Node& node, const Values& inputs) {
  return emit_for(node, node.is(kPool) ? kIntegerPool : *node.primitive, inputs,
                  {inputs[0].dtype(), node.outputs[0].shape}, node.attributes);
}

/// The scales or zero points for the results of a `permute` or a `gather`, or nothing if they have no blocks.
Value follow(const Node& move, Value scales) {
  if (scales.rank() == 0) return scales;
  if (move.is(kPermute)) return permute(scales, move.get(kPermutation));
  const Node* spread = move.is(kGather) ? made_by(kExpand, move.inputs[1]) : nullptr;
  if (spread == nullptr) return {};
  const int64_t axis = move.axis();
  const Value index = spread->inputs[0];
  const Value table = move.inputs[0];
  if (index.rank() != scales.rank() || index.count() != index.size(axis) ||
      scales.size(axis) != table.size(axis) ||
      move.outputs[0].shape != table.shape().with(axis, index.count()))
    return {};
  return take(scales, axis, flatten(index));
}

/// An expansion stays after, where it costs nothing, unless a reshape spells it out.
Values dequantize_later(const Node& node) {
  const bool moves =
      (node.primitive->role == Role::kView && !node.is(kBitcast) && !node.is(kExpand)) || node.is(kGather);
  if (!moves) return {};
  const Value x = node.inputs[0];
  const Node* source = made_by(kDequantize, node.is(kReshape) ? unexpanded(x) : x);
  const Value scale = source != nullptr ? follow(node, source->inputs[1]) : Value();
  if (!scale) return {};
  return {dequantize(on_integers(node, node.inputs.with(0, expand(source->inputs[0], x.shape()))), scale,
                     follow(node, source->inputs[steps::Conversion::kZeroPoint]), Levels::of(*source))};
}

/// How many of a node's inputs, from the first on, it only picks elements from.
int64_t picked_inputs(const Node& node) {
  if (node.is(kConcat) || node.is(kUpdate)) return node.inputs.size();
  const bool is_max_pool = node.is(kPool) && node.kind() == "max" && node.outputs.size() == 1;
  return is_max_pool || node.is(kGather) || (node.primitive->role == Role::kView && !node.is(kBitcast)) ? 1
                                                                                                        : 0;
}

Values quantize_earlier(const Node& node) {
  const Node& move = node.inputs[0].node();
  const int64_t count = picked_inputs(move);
  const std::optional<Affine> affine = quantized_result(node);
  if (count == 0 || !affine || single_use_producer(*move.primitive, node.inputs[0]) == nullptr) return {};
  const Values picked =
      move.inputs.before(count).map([&](Value x) { return quantize(x, *affine, Levels::of(node)); });
  return {on_integers(move, picked + move.inputs.from(count))};
}

/// Quantizing keeps the order of numbers, so a clamp before it only narrows its levels.
Values absorb_clamp(const Node& node) {
  const Node* clamp = made_by(kUnary, node.inputs[0]);
  const std::optional<Affine> affine = quantized_result(node);
  if (clamp == nullptr || clamp->kind() != "clamp" || !affine) return {};
  return {quantize(clamp->inputs[0], *affine, compiler::as_levels(*clamp, *affine, Levels::of(node)))};
}

}  // namespace

List<Rule> movement_rules() {
  return {{"dequantize after moving", nullptr, dequantize_later},
          {"quantize before moving", &kQuantize, quantize_earlier},
          {"absorb a clamp into quantizing", &kQuantize, absorb_clamp},
          compiler::round_trip_cancelling()};
}

}  // namespace rushlight::cpu

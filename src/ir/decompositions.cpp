// Layers that the CPU has kernels for, in terms of simpler primitives.

#include "ir/ops.h"

namespace rushlight::ir {

Value decompose_norm(const Node& node) {
  Value x = node.inputs[0];
  if (node.get(steps::Norm::kCentered)) x = x - mean(x, {-1}, true);
  x = x * unary("rsqrt", mean(x * x, {-1}, true) + node.get(steps::Norm::kEpsilon));
  if (node.optional(steps::Norm::kWeight)) x = x * node.inputs[steps::Norm::kWeight];
  return node.optional(steps::Norm::kBias) ? x + node.inputs[steps::Norm::kBias] : x;
}

Value decompose_softmax(const Node& node) {
  const Value shifted = node.inputs[0] - reduce("max", node.inputs[0], {-1}, true);
  const Value powers = exp(shifted);
  const Value total = sum(powers, {-1}, true);
  return node.get(steps::Softmax::kLog) ? shifted - log(total) : powers / total;
}

Value full_mask(const Node& attention) {
  const Value mask = attention.optional(steps::Attention::kMask)
                         ? unexpanded(attention.inputs[steps::Attention::kMask])
                         : Value();
  if (!attention.get(steps::Attention::kCausal)) return mask;
  const Value is_seen =
      iota(attention.inputs[1].size(-2)) <= unsqueeze(iota(attention.inputs[0].size(-2)), 1);
  const Value causal = where(is_seen, convert(0, attention.outputs[0].dtype), -kInfinity);
  return mask ? mask + causal : causal;
}

Value decompose_attention(const Node& node) {
  Value scores = matmul(node.inputs[0], transpose(node.inputs[steps::Attention::kKey])) *
                 node.get(steps::Attention::kScale);
  if (const Value mask = full_mask(node)) scores = scores + mask;
  // The two bounds make a query that sees no key give zeros. Any other has a sum of at least 1.
  const Value top = maximum(reduce("max", scores, {-1}, true), std::numeric_limits<float>::lowest());
  const Value powers = exp(scores - top);
  return matmul(powers, node.inputs[steps::Attention::kValue]) / maximum(sum(powers, {-1}, true), 1);
}

Values decompose_rope(const Node& node) {
  const Value x = node.inputs[steps::Rope::kX];
  const Size half = floor_div(x.size(-1), 2);
  const Value rotated = concat({-slice(x, -1, half, half), slice(x, -1, 0, half)}, -1);
  return {x * node.inputs[steps::Rope::kCosines] + rotated * node.inputs[steps::Rope::kSines]};
}

Values decompose_kv_write(const Node& node) {
  using enum steps::CacheWrite::Input;
  return {put(node.inputs[kCache], 1, node.inputs[kIndex], transpose(node.inputs[kX], 0, 1))};
}

Values decompose_kv_attention(const Node& node) {
  using enum steps::CachedAttention::Input;
  if (node.has(steps::CachedAttention::kCap) || node.optional(kBias)) return {};
  const Value query = transpose(node.inputs[kQuery], 0, 1);
  const Value keys = convert(node.inputs[kKeys], query.dtype());
  const Value values = convert(node.inputs[kValues], query.dtype());
  const Size group = floor_div(query.size(0), keys.size(0));
  const Value positions = iota(keys.size(1));
  const Value is_seen =
      (unsqueeze(node.inputs[kBegin], 1) <= positions) & (positions < unsqueeze(node.inputs[kEnd], 1));
  const Value mask = where(is_seen, full({}, 0, query.dtype()), -kInfinity);
  return {transpose(attention(query, repeat_each(keys, 0, group), repeat_each(values, 0, group), mask,
                              node.get(steps::CachedAttention::kScale), false),
                    0, 1)};
}

}  // namespace rushlight::ir

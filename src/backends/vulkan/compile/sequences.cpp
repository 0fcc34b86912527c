// Attention, RoPE, the KV cache and recurrent layers, in the GPU's terms.

#include "backends/vulkan/compile/kernels/families.h"
#include "backends/vulkan/compile/lower.h"
#include "ir/ops.h"

namespace rushlight::vulkan {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

/// The halves change places in a view, so all of it fuses.
Values lower_rope(const Node& node) {
  const Value x = node.inputs[steps::Rope::kX];
  const auto in_halves = [](Value each) {
    return reshape(each, each.shape().replacing(-1, {2, floor_div(each.size(-1), 2)}));
  };
  const auto table = [&](int64_t input) {
    const Value own = unexpanded(node.inputs[input]);
    return in_halves(own.rank() > 0 && own.size(-1) == x.size(-1) ? own : node.inputs[input]);
  };
  const Value signs = convert(constant(List<float>{-1, 1}, DType::kFloat32, {2, 1}), x.dtype());
  return {reshape(in_halves(x) * table(steps::Rope::kCosines) +
                      flip(in_halves(x), -2) * (table(steps::Rope::kSines) * signs),
                  x.shape())};
}

/// `inputs` need only broadcast to the shapes of `AttentionStep`.
Value attend(Values inputs, const Attributes& attributes) {
  using enum AttentionStep::Input;
  const Shape batch = inputs[kQuery].shape().before(-1);
  for (int64_t i = kKeys; i < inputs.size(); ++i) {
    const Shape own = i <= kValues ? inputs[i].shape().from(-2)
                      : i == kMask ? Shape{inputs[kKeys].size(-2)}
                                   : Shape();
    if (inputs[i]) inputs[i] = expand(inputs[i], batch + own);
  }
  return emit(kPrimitive<AttentionStep>, inputs, {DType::kFloat32, batch + Shape{inputs[kValues].size(-1)}},
              attributes);
}

/// Two products are faster than the kernel that stores no scores, so that is only for scores that could be
/// too many.
Values lower_attention(const Node& node) {
  using Step = steps::Attention;
  const Value query = node.inputs[Step::kQuery];
  const Value key = node.inputs[Step::kKey];
  const Value value = node.inputs[Step::kValue];
  if (node.is_static || query.dtype() != DType::kFloat32) return {};
  if ((product(query.shape().with(-1, key.size(-2))) * sizeof(float)).high() > kLargestBuffer / 2) {
    const Value end = node.get(Step::kCausal) ? iota(query.size(-2), 1) : Value();
    return {attend({query, unsqueeze(key, -3), unsqueeze(value, -3), node.optional(Step::kMask), {}, end},
                   {{Step::kScale, node.get(Step::kScale)}})};
  }
  Value scores = matmul(query, transpose(key)) * node.get(Step::kScale);
  if (const Value mask = full_mask(node)) scores = scores + mask;
  return {matmul(emit(kSoftmax, {scores}, scores.type(), {{kHiddenGivesZeros, true}}), value)};
}

Values lower_kv_attention(const Node& node) {
  using Step = steps::CachedAttention;
  const Value query = node.inputs[Step::kQuery];
  const Value keys = node.inputs[Step::kKeys];
  const Shape heads{keys.size(0), floor_div(query.size(1), keys.size(0))};
  const auto by_query = [&](int64_t input) { return along(node.inputs[input], 0, 3); };
  Value bias = node.optional(Step::kBias);
  if (bias) bias = reshape(bias, bias.shape().replacing(-2, heads));
  const bool is_sink = bias && node.get(Step::kBiasIsSink);
  const Value result =
      attend({reshape(query, query.shape().replacing(1, heads)), unsqueeze(keys, 1),
              unsqueeze(node.inputs[Step::kValues], 1), is_sink ? Value() : bias, by_query(Step::kBegin),
              by_query(Step::kEnd), is_sink ? reshape(bias, heads) : Value()},
             node.attributes + Attributes{{AttentionStep::kHasHalfCache, keys.dtype() == DType::kFloat16}});
  return {reshape(result, node.outputs[0].shape)};
}

/// Recorded commands have no loops.
Values unroll_recurrent(const Node& node) {
  constexpr int64_t kMostTimes = 512;
  const RecurrentInputs inputs = recurrent_inputs(node);
  const Size& times = inputs.x.size(0);
  if (node.is_static) return {};
  if (!times.is_constant() || times.constant() > kMostTimes)
    unsupported("the GPU takes a recurrent layer only over a fixed number of steps, up to {}", kMostTimes);
  const Value projected = inputs.projected();
  Values state = inputs.state;
  const Values hidden = range(0, times.constant()).map([&](int64_t time) {
    state = recurrent_step(node.kind(), pick(projected, 0, time), state, inputs.weights);
    return state[0];
  });
  return state + Values{stack(hidden, 0)};
}

}  // namespace

List<Rule> sequence_lowering() {
  return {{"turn the halves in a view", &kRope, lower_rope},
          {"lower attention", &kAttention, lower_attention},
          {"attend to a cache", &kKvAttention, lower_kv_attention},
          {"unroll a recurrent layer", &kRecurrent, unroll_recurrent}};
}

void open_kv_caches(Graph& method, DType dtype) {
  using enum steps::CacheWrite::Input;
  ValueMap<Value> replacements;
  const auto opened = [&](Value cache) {
    if (!is_float(dtype)) unsupported("the GPU has no cache of bytes; choose float16 or float32");
    Value& plain = replacements[cache];
    if (!plain)
      plain = emit(kState, {}, {dtype, cache.shape()},
                   {{Source::kName, cache.node().get(Source::kName) + " on the GPU"}});
    return plain;
  };
  for (auto position = method.body.nodes.begin(); position != method.body.nodes.end(); ++position) {
    const Cursor cursor(method, method.body, position, position->origin);
    const Values& inputs = position->inputs;
    if (position->is(kKvWrite)) {
      const Value written = put(opened(inputs[kCache]), 1, inputs[kIndex], transpose(inputs[kX], 0, 1));
      replacements[{*position, 0}] = written;
    }
    for (const auto cache : {steps::CachedAttention::kKeys, steps::CachedAttention::kValues}) {
      if (position->is(kKvAttention) && inputs[cache].node().is(kState)) opened(inputs[cache]);
    }
  }
  replace_uses(method, replacements, Merge::kWithinCalls);
}

}  // namespace rushlight::vulkan

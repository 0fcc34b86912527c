#include "ir/ops.h"

namespace rushlight::ir {

Values recurrent(std::string_view kind, Value x, const Values& state, const CellWeights& weights,
                 Value is_padding) {
  List<Type> types = state.map([](Value part) { return part.type(); });
  types.push_back({x.dtype(), x.shape().with(-1, state[0].size(-1))});
  const Values inputs{
      x,         weights.input, weights.hidden, weights.input_bias, weights.hidden_bias, weights.projection,
      is_padding};
  return add_node(kRecurrent, inputs + state, types, {{steps::WithKind::kKind, kind}}).results();
}

Values recurrent_step(std::string_view kind, Value projected, const Values& state,
                      const CellWeights& weights) {
  const Value fed_back = linear(state[0], weights.hidden, weights.hidden_bias);
  const Size width = state[-1].size(-1);
  const auto gate = [&](Value gates, int64_t index) { return slice(gates, -1, index * width, width); };
  if (kind == "gru") {
    const Value opened =
        unary("sigmoid", slice(projected, -1, 0, 2 * width) + slice(fed_back, -1, 0, 2 * width));
    const Value candidate = unary("tanh", gate(projected, 2) + gate(opened, 0) * gate(fed_back, 2));
    return {(state[0] - candidate) * gate(opened, 1) + candidate};
  }
  const Value gates = fed_back + projected;
  if (kind != "lstm") return {kind == "tanh" ? unary("tanh", gates) : clamp(gates, 0, {})};
  const Value opened = unary("sigmoid", gates);
  const Value cell = gate(opened, 1) * state[1] + gate(opened, 0) * unary("tanh", gate(gates, 2));
  const Value hidden = gate(opened, 3) * unary("tanh", cell);
  return {weights.projection ? linear(hidden, weights.projection, {}) : hidden, cell};
}

RecurrentInputs recurrent_inputs(const Node& node) {
  const Values& in = node.inputs;
  return {in[0], in[6], {in[1], in[2], in[3], in[4], in[5]}, in.from(7)};
}

Value RecurrentInputs::projected() const {
  const Value gates = linear(x, weights.input, weights.input_bias);
  if (!is_padding || state.size() == 1) return gates;
  // The input gate is shut, and the forget gate is wide open.
  const Value keeping = where(iota(gates.size(-1)) < state[1].size(-1), -1e4, 1e4);
  return where(unsqueeze(is_padding, -1), convert(keeping, gates.dtype()), gates);
}

Values decompose_recurrent(const Node& node) {
  const RecurrentInputs inputs = recurrent_inputs(node);
  const CellWeights& weights = inputs.weights;
  return scan(inputs.state, {inputs.projected()}, {node.outputs[-1]}, [&](const Values& given) {
    const Values next = recurrent_step(node.kind(), given[-1], given.before(-1), weights);
    return next + Values{next[0]};
  });
}

}  // namespace rushlight::ir

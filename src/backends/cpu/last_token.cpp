// A language model needs the logits of only a few tokens, so those rows are taken as early as they can be.

#include "backends/cpu/rules.h"
#include "compiler/language/rows.h"

namespace rushlight::cpu {
namespace {

/// `node` takes some rows of its first input, and `rows_of` takes the same of any other.
Values take_first(const Node& node, FunctionRef<Value(Value)> rows_of) {
  const Value whole = node.inputs[0];
  const Shape& shape = node.outputs[0].shape;
  const Node* maker = single_use_producer(*whole.node().primitive, whole);
  if (maker == nullptr || maker->is_static || whole.rank() < 2 || whole.dtype() != DType::kFloat32 ||
      shape != whole.shape().with(-2, shape[-2]) || whole.size(-2) == 1)
    return {};
  const bool is_elementwise = maker->is(kUnary) || maker->is(kBinary);
  const bool is_layer =
      maker->is(kBlockMatmul) || (maker->is(kMatmul) && maker->inputs[steps::Layer::kWeight].rank() == 2);
  if (!is_elementwise && !is_layer && !maker->is(kNorm)) return {};
  Values inputs = maker->inputs;
  for (int64_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i] || !(is_elementwise || i == steps::Layer::kX || i == steps::Layer::kResidual)) continue;
    inputs[i] = inputs[i].node().is(kExpand) &&
                        (unexpanded(inputs[i]).rank() < 2 || unexpanded(inputs[i]).size(-2) == 1)
                    ? expand(unexpanded(inputs[i]), shape)
                    : rows_of(inputs[i]);
  }
  return {emit_for(*maker, *maker->primitive, inputs, node.outputs[0], maker->attributes)};
}

Values slice_first(const Node& node) {
  if (node.outputs[0].shape.size() < 2 || node.outputs[0].shape[-2] != 1) return {};
  return take_first(node, [&](Value x) { return slice(x, -2, node.sizes(Slicing::kStart)[-2], 1); });
}

Values gather_first(const Node& node) {
  const Value rows = unexpanded(node.inputs[1]);
  const Node* list = made_by(kSlice, compiler::unreshaped(rows));
  if (list == nullptr || !list->inputs[0].node().is(kPrimitive<steps::WantedRows>) ||
      node.axis() != rows.rank() - 2)
    return {};
  return take_first(node, [&](Value x) { return take(x, x.rank() - 2, flatten(rows)); });
}

}  // namespace

List<Rule> last_token_slicing() {
  return {{"compute only the position that is used", &kSlice, slice_first},
          {"compute only the rows that are wanted", &kGather, gather_first}};
}

}  // namespace rushlight::cpu

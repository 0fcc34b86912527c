// A language model needs the logits of only its last token, so that slice is taken as early as it can be.

#include "backends/cpu/rules.h"

namespace rushlight::cpu {
namespace {

Values slice_first(const Node& node) {
  const Value whole = node.inputs[0];
  const Shape& shape = node.outputs[0].shape;
  const Node* maker = single_use_producer(*whole.node().primitive, whole);
  if (maker == nullptr || maker->is_static || whole.rank() < 2 || whole.dtype() != DType::kFloat32 ||
      shape != whole.shape().with(-2, 1) || whole.size(-2) == 1)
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
                    : slice(inputs[i], -2, node.sizes(Slicing::kStart)[-2], 1);
  }
  return {emit_for(*maker, *maker->primitive, inputs, node.outputs[0], maker->attributes)};
}

}  // namespace

Rule last_token_slicing() { return {"compute only the position that is used", &kSlice, slice_first}; }

}  // namespace rushlight::cpu

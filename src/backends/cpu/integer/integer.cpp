#include "backends/cpu/integer/integer.h"

#include <unordered_set>

namespace rushlight::cpu {
namespace {

/// A conversion keeps its compact scales until every rule has seen it.
Values decompose_others(const Node& node) {
  return node.is(kConvTranspose) || node.is(kResize) || node.is(kPad) ? node.primitive->decompose(node)
                                                                      : Values();
}

bool computes_in_float(const Node& node) {
  if (node.is_static || node.primitive->role != Role::kCompute || !node.blocks.empty() ||
      is_conversion(node) || node.is(kChooseScale) || node.is(kIntegerConv) || node.is(kIntegerMatmul))
    return false;
  return std::ranges::any_of(node.inputs, [](Value x) { return x && is_float(x.dtype()); });
}

void list_float_calls(Graph& graph) {
  std::unordered_set<const Origin*> listed;
  for (const Note& note : graph.float_calls) listed.insert(note.origin.get());
  // A layer may scale its input in float first.
  for_each_node(graph.body, [&](const Node& node) {
    if (node.is(kIntegerConv) || node.is(kIntegerMatmul)) listed.insert(node.origin.get());
  });
  for_each_node(graph.body, [&](const Node& node) {
    if (!node.origin || !computes_in_float(node) || !listed.insert(node.origin.get()).second) return;
    const bool is_fed_integers = std::ranges::any_of(
        node.inputs, [](Value x) { return made_by(kDequantize, x) != nullptr && !x.node().is_static; });
    Note& note = graph.float_calls.emplace_back();
    note.origin = node.origin;
    note.text =
        is_fed_integers ? "the CPU has no integer kernel for it in this form" : "its input is not quantized";
  });
}

}  // namespace

std::optional<Quantized> quantized_source(Value x) {
  const Node* node = made_by(kDequantize, unexpanded(x));
  const std::optional<Affine> affine = node != nullptr ? affine_of(*node) : std::nullopt;
  if (!affine) return std::nullopt;
  const Value integers = node->inputs[0];
  const Levels all = Levels::all_of(integers.dtype());
  if (size_of(all.dtype) > 2 || affine->zero_point < all.low || affine->zero_point > all.high)
    return std::nullopt;
  if (all.dtype != DType::kInt8) return Quantized{expand(integers, x.shape()), *affine};
  return Quantized{expand(flip_sign(integers), x.shape()), {affine->scale, affine->zero_point - INT8_MIN}};
}

Value all_bytes(DType dtype) { return bitcast(convert(iota(UINT8_MAX + 1), DType::kUint8), dtype); }

void choose_integer_kernels(Graph& graph) {
  if (!has_conversions(graph)) return;
  rewrite(graph, sign_rules() + movement_rules() +
                     List<Rule>{{"decompose", nullptr, decompose_others}, depthwise_conversion()});
  rewrite(graph, elementwise_rules() + layer_rules() + epilogue_fusions({&kIntegerConv, &kIntegerMatmul}));
  list_float_calls(graph);
  // A scale that is chosen at run time carries a NaN on, but a fixed one would turn it into a number.
  for_each_node(graph.body, [](Node& node) {
    if (node.is(kQuantize) && !node.is_static && node.inputs[1].node().is_static)
      node.attributes.set({steps::Quantize::kRefusesNan, true});
  });
}

}  // namespace rushlight::cpu

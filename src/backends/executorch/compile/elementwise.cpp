#include "backends/executorch/compile/calls.h"

namespace rushlight::executorch {
namespace {

/// ExecuTorch broadcasts the inputs itself.
Values call_broadcasting(std::string_view op, const Node& node, const List<Operand>& more = {}) {
  const Values inputs = node.inputs.map(unexpanded);
  Type type{node.outputs[0].dtype};
  for (const Value x : inputs) type.shape = broadcast_shapes(type.shape, x.shape());
  const Value y = call(op, List<Operand>(inputs.begin(), inputs.end()) + more, {type})[0];
  return {expand(y, node.outputs[0].shape)};
}

Value converted(Value x, DType dtype) {
  return call("_to_copy.out", {x, false, Value()}, {Type{dtype, x.shape()}})[0];
}

Values lower_convert(const Node& node) {
  if (is_complex(node.inputs[0])) lacks("complex numbers");
  return {converted(node.inputs[0], node.outputs[0].dtype)};
}

Values lower_unary(const Node& node) {
  const std::string& kind = node.kind();
  const Value x = node.inputs[0];
  const double alpha = node.get(steps::Unary::kAlpha);
  const double beta = node.get(steps::Unary::kBeta);
  if (kind == "silu") return {x * unary("sigmoid", x)};
  if (kind == "hardsigmoid") return {clamp(x + 3, 0, 6) / 6};
  if (kind == "hardswish") return {x * clamp(x + 3, 0, 6) / 6};
  if (kind.starts_with("gelu")) return call("gelu.out", {x, kind == "gelu" ? "none" : "tanh"}, node);
  if (kind == "leaky_relu") return call("leaky_relu.out", {x, alpha}, node);
  if (kind != "clamp") return call(kind + ".out", {x}, node);
  if (alpha == 0 && beta == kInfinity) return call("relu.out", {x}, node);
  return call("clamp.out", {x, alpha, beta}, node);
}

Values lower_binary(const Node& node) {
  constexpr std::pair<std::string_view, std::string_view> kOperators[] = {
      {"floor_mod", "remainder.Tensor_out"},
      {"trunc_mod", "fmod.Tensor_out"},
      {"pow", "pow.Tensor_Tensor_out"},
      {"max", "maximum.out"},
      {"min", "minimum.out"},
      {"equal", "eq.Tensor_out"},
      {"not_equal", "ne.Tensor_out"},
      {"less", "lt.Tensor_out"},
      {"less_equal", "le.Tensor_out"},
      {"and", "bitwise_and.Tensor_out"},
      {"or", "bitwise_or.Tensor_out"},
      {"xor", "bitwise_xor.Tensor_out"},
      {"shift_left", "bitwise_left_shift.Tensor_out"},
      {"shift_right", "bitwise_right_shift.Tensor_out"}};
  const std::string& kind = node.kind();
  const Value a = node.inputs[0];
  const Value b = node.inputs[1];
  if (kind == "add" || kind == "sub") return call_broadcasting(kind + ".out", node, {1});
  if (kind.ends_with("_div"))
    return call_broadcasting("div.out_mode", node, {kind == "floor_div" ? "floor" : "trunc"});
  // These go through floats, and lose digits.
  if (kind == "pow" && !is_float(a.dtype())) lacks("exact powers of integers");
  if (kind == "trunc_mod" && !is_float(a.dtype())) return {a - binary("trunc_div", a, b) * b};
  if (kind == "floor_mod" && !is_float(a.dtype())) {
    // Its remainder of integers has the sign of the dividend.
    const Value rest = binary("trunc_mod", a, b);
    return {where(not_equal(rest, 0) & not_equal(rest < 0, b < 0), rest + b, rest)};
  }
  for (const auto& [ours, theirs] : kOperators) {
    if (kind == ours) return call_broadcasting(theirs, node);
  }
  return call_broadcasting(kind + ".out", node);
}

Values lower_iota(const Node& node) {
  Value x = call("arange.out", {node.outputs[0].shape[0]}, node)[0];
  if (node.size(steps::Iota::kStride) != 1) x = x * node.size(steps::Iota::kStride);
  return {node.size(steps::Iota::kStart) != 0 ? x + node.size(steps::Iota::kStart) : x};
}

/// Where its own operators do not fit, the arithmetic is spelled out.
Values lower_conversion(const Node& node) {
  const Levels levels = Levels::of(node);
  const Value x = node.inputs[0];
  const Value scale = unexpanded(node.inputs[steps::Conversion::kScale]);
  const Value zero_point = unexpanded(node.inputs[steps::Conversion::kZeroPoint]);
  List<Operand> rest{levels.low, levels.high, static_cast<int64_t>(levels.dtype)};
  if (node.is(kDequantize)) rest.emplace_back(Value());
  const std::string family = "quantized_decomposed::" + std::string(node.primitive->name);
  if (const std::optional<Affine> affine = affine_of(node)) {
    return call(family + "_per_tensor.out",
                List<Operand>{x, double{affine->scale}, affine->zero_point} + rest, node);
  }
  if (Values spread = spread_scales(node); !spread.empty()) return spread;
  if (node.is(kDequantize)) return {(converted(x, DType::kFloat32) - zero_point) * scale};
  const Value steps = unary("round", x * (1 / scale)) + zero_point;
  return {convert(clamp(steps, levels.low, levels.high), levels.dtype)};
}

}  // namespace

List<Lowering> elementwise_lowerings() {
  return {{&kConvert, lower_convert},
          {&kUnary, lower_unary},
          {&kBinary, lower_binary},
          {&kSelect, [](const Node& node) { return call_broadcasting("where.self_out", node); }},
          {&kIota, lower_iota},
          {&kQuantize, lower_conversion},
          {&kDequantize, lower_conversion}};
}

}  // namespace rushlight::executorch

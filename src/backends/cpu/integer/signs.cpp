#include "backends/cpu/integer/integer.h"
#include "compiler/evaluate.h"

namespace rushlight::cpu {
namespace {

constexpr int64_t kShift = -INT8_MIN;

Values decompose_flip(const Node& node) {
  const Type& type = node.outputs[0];
  const Value table = bitcast(binary("xor", all_bytes(DType::kUint8), kShift), type.dtype);
  return {emit(kLookUp, {node.inputs[0], table}, type)};
}

constexpr Primitive kFlipSign{.name = "flip_sign", .decompose = decompose_flip};

Values make_unsigned(const Node& node) {
  if (node.is_static || Levels::of(node).dtype != DType::kInt8) return {};
  const Levels levels{DType::kUint8, node.get(steps::WithLevels::kLow) + kShift,
                      node.get(steps::WithLevels::kHigh) + kShift};
  const std::optional<double> literal = literal_of(node.inputs[steps::Conversion::kZeroPoint]);
  const Value zero_point = literal ? Value(static_cast<int64_t>(*literal) + kShift)
                                   : node.inputs[steps::Conversion::kZeroPoint] + kShift;
  if (node.is(kDequantize))
    return {dequantize(flip_sign(node.inputs[0]), node.inputs[1], zero_point, levels)};
  const Value bytes = quantize(node.inputs[0], node.inputs[1], zero_point, levels);
  // The flip will cancel with the next one, and its labels would go with it.
  bytes.node().labels = node.labels;
  for (Label& label : bytes.node().labels) label.affine.zero_point += kShift;
  return {flip_sign(bytes)};
}

Values flip_after_view(const Node& node) {
  const Node* flip = node.primitive->role == Role::kView && !node.is(kBitcast) && !node.is(kExpand)
                         ? made_by(kFlipSign, node.inputs[0])
                         : nullptr;
  if (flip == nullptr) return {};
  const Value x = flip->inputs[0];
  return {flip_sign(emit(*node.primitive, {x}, {x.dtype(), node.outputs[0].shape}, node.attributes))};
}

/// What `x` is converted from, if that is of this type.
Value converted_from(DType dtype, Value x) {
  return made_by(kConvert, x) != nullptr && x.node().inputs[0].dtype() == dtype ? x.node().inputs[0]
                                                                                : Value();
}

/// The signed bytes that `x` holds with `kShift` added, if it does.
Value unshifted(Value x) {
  const Node* sum = made_by(kBinary, converted_from(DType::kInt32, converted_from(DType::kUint8, x)));
  if (sum == nullptr || sum->kind() != "add" || !unexpanded(sum->inputs[1]).node().is_static ||
      !compiler::holds_everywhere(equal(unexpanded(sum->inputs[1]), kShift)))
    return {};
  return converted_from(DType::kInt8, sum->inputs[0]);
}

/// torchao's `_int_mm` is a product of bytes, whose exact sums the program then turns into floats. On some
/// CPUs it shifts the first factor to unsigned bytes, and takes what that adds from the sums.
Values recognise_byte_product(const Node& node) {
  if (node.outputs[0].dtype != DType::kFloat32 || node.inputs[0].dtype() != DType::kInt32) return {};
  const Node* correction = made_by(kBinary, node.inputs[0]);
  const Node* product =
      made_by(kMatmul, converted_from(DType::kInt64, (correction != nullptr ? *correction : node).inputs[0]));
  if (product == nullptr || product->inputs.size() != 2 ||
      product->inputs[0].size(-1).high() > INT32_MAX / (2 * kShift * kShift))
    return {};
  const Value x = correction != nullptr ? unshifted(product->inputs[0])
                                        : converted_from(DType::kInt8, product->inputs[0]);
  const Value weight = converted_from(DType::kInt8, product->inputs[1]);
  if (!x || !weight) return {};
  if (correction != nullptr) {
    const Value taken = unexpanded(correction->inputs[1]);
    if (correction->kind() != "sub" || !taken.node().is_static || !weight.node().is_static ||
        !compiler::holds_everywhere(equal(taken, sum(product->inputs[1], {-2}, true) * kShift)))
      return {};
  }
  const Value result = matmul(dequantize(x, {}, {}), dequantize(weight, {}, {}));
  result.node().origin = product->origin;
  return {result};
}

}  // namespace

Value flip_sign(Value x) {
  if (const Node* flip = made_by(kFlipSign, x)) return flip->inputs[0];
  return emit(kFlipSign, {x}, {x.dtype() == DType::kInt8 ? DType::kUint8 : DType::kInt8, x.shape()});
}

List<Rule> sign_rules() {
  return {{"quantize to unsigned bytes", &kQuantize, make_unsigned},
          {"dequantize from unsigned bytes", &kDequantize, make_unsigned},
          {"flip the sign after a view", nullptr, flip_after_view},
          {"recognise a product of bytes", &kConvert, recognise_byte_product}};
}

}  // namespace rushlight::cpu

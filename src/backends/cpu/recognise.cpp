// Finds the layers that the CPU has a better form for than the one that all targets share.

#include "backends/cpu/rules.h"

namespace rushlight::cpu {
namespace {

Values recognise_prelu(const Node& node) {
  const Value x = node.inputs[steps::Select::kA];
  const Node* is_positive = of_kind(kBinary, "less", node.inputs[steps::Select::kCondition]);
  const Node* scaled = of_kind(kBinary, "mul", node.inputs[steps::Select::kB]);
  if (is_positive == nullptr || scaled == nullptr || x.dtype() != DType::kFloat32 ||
      literal_of(is_positive->inputs[0]) != 0 || is_positive->inputs[1] != x || !scaled->inputs.contains(x))
    return {};
  const Value slope = scaled->inputs[scaled->inputs[0] == x ? 1 : 0];
  return {emit(kBinary, {x, slope}, x.type(), {{steps::WithKind::kKind, "prelu"}})};
}

/// The core of Mish, tanh(log(1 + e^x)), with one transcendental function in place of three.
Values shorten_mish(const Node& node) {
  const Node* softplus = node.kind() == "tanh" ? of_kind(kUnary, "log1p", node.inputs[0]) : nullptr;
  const Node* power = softplus != nullptr ? of_kind(kUnary, "exp", softplus->inputs[0]) : nullptr;
  if (power == nullptr || node.outputs[0].dtype != DType::kFloat32) return {};
  // From there on the result is 1.
  const Value e = exp(minimum(power->inputs[0], 20));
  const Value n = e * (e + 2);
  return {n / (n + 2)};
}

/// As rows, the groups of channels-last data would take a copy each way. Their statistics need none, and the
/// rest is elementwise, so it fuses with what follows. `shape` is that of the image.
Values split_group_norm(const Node& norm, const Shape& shape) {
  const Value rows = norm.inputs[0];
  if (norm.is_static || norm.optional(steps::Norm::kWeight) || norm.optional(steps::Norm::kBias) ||
      !norm.get(steps::Norm::kCentered) || rows.dtype() != DType::kFloat32 || rows.rank() != 3 ||
      shape.size() < 3 || shape[0] != rows.size(0) || rows.count().high() == 0 || rows.size(1).low() == 0 ||
      floor_mod(shape[1], rows.size(1)) != 0)
    return {};
  const Value x = reshape(rows, shape);
  const Type type{DType::kFloat32, shape.before(2) + Shape{1}};
  Node& moments = add_node(kPrimitive<steps::GroupMoments>,
                           {reshape(rows, shape.before(2) + Shape{product(shape.from(2))})}, {type, type},
                           {{steps::GroupMoments::kGroups, rows.size(1)},
                            {steps::GroupMoments::kEpsilon, norm.get(steps::Norm::kEpsilon)}});
  const Shape by_channel = shape.before(2) + Shape(shape.size() - 2, 1);
  return {(x - reshape({moments, 0}, by_channel)) * reshape({moments, 1}, by_channel)};
}

Values split_reshaped_norm(const Node& node) {
  const Node* norm = single_use_producer(kNorm, node.inputs[0]);
  return norm != nullptr ? split_group_norm(*norm, node.outputs[0].shape) : Values();
}

/// An instance norm over one axis has no reshapes to tell it by. Short rows do well as they are.
Values split_long_norm(const Node& node) {
  constexpr int64_t kLongRow = 4096;
  const Value x = node.inputs[0];
  return x.size(-1).high() > kLongRow && made_by(kReshape, x) == nullptr ? split_group_norm(node, x.shape())
                                                                         : Values();
}

}  // namespace

List<Rule> own_recognitions() {
  return {{"recognise PReLU", &kSelect, recognise_prelu},
          {"shorten Mish", &kUnary, shorten_mish},
          {"split a group norm", &kReshape, split_reshaped_norm},
          {"split a norm of long rows", &kNorm, split_long_norm}};
}

}  // namespace rushlight::cpu

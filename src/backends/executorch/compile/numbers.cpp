// A size that meets a float is a tensor of one element in the graph. Here it becomes a number again.

#include "backends/executorch/compile/calls.h"

namespace rushlight::executorch {
namespace {

constexpr std::string_view kToTensor = "aten::scalar_tensor.out";

Value compute(std::string_view op, const List<Operand>& operands, DType dtype) {
  return call(fmt::format("{}{}.Scalar", kNumberOperators, op), operands, {Type{dtype}})[0];
}

Values as_tensor(const Operand& number, const Node& node) {
  return {reshape(call(kToTensor, {number}, {Type{node.outputs[0].dtype}})[0], node.outputs[0].shape)};
}

/// The number behind a tensor, if it is of a type that ExecuTorch's numbers have.
std::optional<Operand> number_in(Value x) {
  if (x.count() != 1 || (x.dtype() != DType::kFloat64 && x.dtype() != DType::kInt64)) return std::nullopt;
  const Node& node = x.node();
  if (node.is(kReshape)) return number_in(node.inputs[0]);
  if (node.is(kCustom) && node.get(kKernelName) == kToTensor)
    return Operand(node.inputs, node.attributes.by_name.at(kCallForm));
  const std::optional<double> literal = x.dtype() == DType::kFloat64 ? literal_of(x) : std::nullopt;
  return literal ? std::optional<Operand>(*literal) : std::nullopt;
}

Values lower_size(const Node& node) {
  return node.outputs[0].shape[0] == 1 ? as_tensor(node.size(steps::Iota::kStart), node) : Values();
}

Values lower_convert(const Node& node) {
  const std::optional<Operand> x = number_in(node.inputs[0]);
  const DType dtype = node.outputs[0].dtype;
  if (!x || (dtype != DType::kFloat64 && dtype != DType::kInt64)) return {};
  return as_tensor(compute(is_float(dtype) ? "sym_float" : "sym_int", {*x}, dtype), node);
}

Values lower_unary(const Node& node) {
  const std::optional<Operand> x = number_in(node.inputs[0]);
  const std::string& kind = node.kind();
  if (!x || !List<std::string>{"ceil", "floor", "round", "trunc"}.contains(kind)) return {};
  const auto negated = [](const Operand& number, DType dtype) { return compute("neg", {number}, dtype); };
  // It has no `floor`.
  const Value whole =
      kind == "floor" ? negated(compute("ceil", {negated(*x, DType::kFloat64)}, DType::kInt64), DType::kInt64)
                      : compute(kind, {*x}, DType::kInt64);
  return as_tensor(compute("sym_float", {whole}, DType::kFloat64), node);
}

Values lower_binary(const Node& node) {
  constexpr std::pair<std::string_view, std::string_view> kOperators[] = {
      {"add", "add"},  {"sub", "sub"}, {"mul", "mul"},      {"div", "truediv"},
      {"equal", "eq"}, {"less", "lt"}, {"less_equal", "le"}};
  const std::optional<Operand> a = number_in(node.inputs[0]);
  const std::optional<Operand> b = number_in(node.inputs[1]);
  for (const auto& [kind, op] : kOperators) {
    if (a && b && kind == node.kind()) return as_tensor(compute(op, {*a, *b}, node.outputs[0].dtype), node);
  }
  return {};
}

}  // namespace

List<Lowering> number_lowerings() {
  return {{&kIota, lower_size}, {&kConvert, lower_convert}, {&kUnary, lower_unary}, {&kBinary, lower_binary}};
}

}  // namespace rushlight::executorch

#include "backends/tosa/compile/lowering.h"

namespace rushlight::tosa {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

using Names = std::map<std::string_view, std::string_view>;

/// TOSA's own `POW` is unpredictable for a negative base.
Value as_power(Value base, Value exponent) {
  const std::optional<double> power = literal_of(exponent);
  if (const Value product = compiler::as_products(base, power)) return product;
  if (power ? *power == std::round(*power) : !(literal_of(base) > 0 && literal_of(base) != 1))
    unsupported("TOSA has no power of a base that may be negative");
  return exp(log(base) * exponent);
}

}  // namespace

Program Lowering::run(const Graph& graph) {
  Cursor cursor(scratch_, scratch_.body, scratch_.body.nodes.end(), nullptr);
  const List<Tensor> inputs = range(0, graph.input_names.size()).map([&](int64_t i) {
    return b_.input(graph.input_names[i], graph.input_types[i]);
  });
  // Lowering in graph order keeps the recursion shallow: it never leaves one call.
  for (const Node& node : graph.body.nodes) {
    cursor.origin = node.origin;
    if (node.is_static || node.outputs.empty()) continue;
    const Value result(const_cast<Node&>(node), 0);
    const bool is_plain_float = is_float(result.dtype()) && !node.is_in_integers && !node.is(kDequantize);
    if (node.is(kInput)) tensors_[result] = inputs[node.get(Source::kIndex)];
    if (node.is(kCustom))
      unsupported("no pass has replaced its kernel '{}' by a tosa_custom", node.get(kKernelName));
    if (node.is(kTosaCustom)) lower_custom(const_cast<Node&>(node));
    if (node.is(kQuantize) || is_plain_float) plain(result);
  }
  for (int64_t i = 0; i < graph.output_count; ++i)
    b_.output(graph.output_names[i], plain(graph.body.results()[i]));
  Program program = b_.finish();
  check_limits(program, b_.specification);
  return program;
}

void Lowering::lower_custom(Node& node) {
  const List<Tensor> results =
      b_.custom(node.inputs.map([this](Value x) { return plain(x); }), node.outputs,
                {node.get(TosaCustom::kName), node.get(TosaCustom::kDomain), node.get(TosaCustom::kPayload)});
  for (int64_t i = 0; i < results.size(); ++i) tensors_[Value(node, i)] = results[i];
}

Tensor Lowering::plain(Value x) {
  const Node& node = x.node();
  if (node.is_static) return Builder::constant(x);
  if (tensors_.contains(x)) return tensors_.at(x);
  if (is_float(x.dtype()) && !b_.specification.has_floats)
    unsupported("it computes in float, and {} has only integers", b_.specification.name);
  const Value other = simpler(node);
  return tensors_[x] = other ? plain(other) : b_.expand(make_plain(node), to_ints(x.shape()));
}

Tensor Lowering::make_plain(const Node& node) {
  if (is_movement(node)) return move(node, [this](Value x) { return plain(x); });
  if (is_conversion(node) || node.is(kConvert)) return plain_conversion(node);
  if (node.is(kUnary)) return plain_unary(node);
  if (node.is(kBinary)) return plain_binary(node);
  if (node.is(kReduce)) return plain_reduction(node);
  if (node.outputs[0].dtype == DType::kFloat32) return plain_layer(node);
  unsupported("TOSA has no {} for {}", node.primitive->name, name_of(node.outputs[0].dtype));
}

Tensor Lowering::plain_conversion(const Node& node) {
  const Value x = node.inputs[0];
  const Element type = type_of(node.outputs[0].dtype);
  if (is_conversion(node)) {
    const std::optional<Affine> affine = affine_of(node);
    if (!affine) unsupported("TOSA's activations have one fixed scale");
    const Levels levels = Levels::of(node);
    if (node.is_in_integers) return quantized(x, {*affine, levels});
    if (node.is(kDequantize))
      return plain((convert(x, DType::kFloat32) - affine->zero_point) * affine->scale);
    // A cast rounds as we do, but after the zero point it would break ties the other way.
    const Value steps =
        clamp(x * (1 / affine->scale), levels.low - affine->zero_point, levels.high - affine->zero_point);
    const Tensor zero_point = Builder::scalar(affine->zero_point, Element::kInt32);
    return b_.cast(b_.combine("ADD", b_.cast(plain(steps), Element::kInt32), zero_point), type);
  }
  if (is_float(x.dtype()) && type == Element::kBool) return plain(not_equal(x, 0));
  if (is_float(x.dtype()) && !is_floating(type))
    return b_.cast(b_.cast(plain(compiler::truncated(x)), Element::kInt32), type);
  if (x.dtype() == DType::kBool && is_floating(type))
    return plain(where(x, convert(1, node.outputs[0].dtype), 0));
  return b_.cast(plain(x), type);
}

Tensor Lowering::plain_unary(const Node& node) {
  static const Names kNames{{"abs", "ABS"},         {"ceil", "CEIL"},   {"cos", "COS"},  {"erf", "ERF"},
                            {"exp", "EXP"},         {"floor", "FLOOR"}, {"log", "LOG"},  {"rsqrt", "RSQRT"},
                            {"sigmoid", "SIGMOID"}, {"sin", "SIN"},     {"tanh", "TANH"}};
  const std::string& kind = node.kind();
  if (const Value composed = compiler::as_floats(node)) return plain(composed);
  const Tensor x = plain(node.inputs[0]);
  if (kind == "clamp") return b_.clamp(x, node.get(steps::Unary::kAlpha), node.get(steps::Unary::kBeta));
  if (kind == "neg") return b_.map("NEGATE", {x}, x.type, {}, {b_.place(0, x.type), b_.place(0, x.type)});
  if (!kNames.contains(kind)) unsupported("TOSA has no '{}'", kind);
  return b_.map(kNames.at(kind), {x}, x.type);
}

Tensor Lowering::plain_binary(const Node& node) {
  static const Names kComparisons{
      {"equal", "EQUAL"}, {"not_equal", "EQUAL"}, {"less", "GREATER"}, {"less_equal", "GREATER_EQUAL"}};
  static const Names kLogic{{"and", "LOGICAL_AND"},      {"mul", "LOGICAL_AND"}, {"or", "LOGICAL_OR"},
                            {"add", "LOGICAL_OR"},       {"xor", "LOGICAL_XOR"}, {"equal", "LOGICAL_XOR"},
                            {"not_equal", "LOGICAL_XOR"}};
  static const Names kArithmetic{{"add", "ADD"},         {"sub", "SUB"},       {"mul", "MUL"},
                                 {"div", "MUL"},         {"max", "MAXIMUM"},   {"min", "MINIMUM"},
                                 {"and", "BITWISE_AND"}, {"or", "BITWISE_OR"}, {"xor", "BITWISE_XOR"}};
  const std::string& kind = node.kind();
  const Values inputs = node.inputs.map(unexpanded);
  const DType dtype = inputs[0].dtype();
  const auto negated_if = [this](bool condition, const Tensor& x) {
    return condition ? b_.map("LOGICAL_NOT", {x}, x.type) : x;
  };
  if (kind == "pow" && is_float(dtype)) return plain(as_power(inputs[0], inputs[1]));

  const bool compares = dtype != DType::kBool && kComparisons.contains(kind);
  const Names& on_numbers = compares ? kComparisons : kArithmetic;
  const Names& names = dtype == DType::kBool ? kLogic : on_numbers;
  if (!names.contains(kind)) unsupported("TOSA has no '{}' for {}", kind, name_of(dtype));
  const std::string_view name = names.at(kind);
  List<Tensor> operands;
  if (is_float(dtype) && node.is_in_integers) {
    operands =
        math_.align(inputs.map([this](Value x) { return number(x); })).map(std::mem_fn(&Number::integers));
  } else {
    operands = inputs.map([this](Value x) {
      Tensor given = plain(x);
      if (!is_narrow(given.type)) return given;
      return given.constant ? Builder::constant(x, Element::kInt32) : b_.cast(given, Element::kInt32);
    });
  }
  if (compares)
    return negated_if(kind == "not_equal", b_.map(name, {operands[1], operands[0]}, Element::kBool));
  if (kind == "div") {
    operands[1] = operands[1].constant ? Builder::constant(1 / inputs[1])
                                       : b_.map("RECIPROCAL", {operands[1]}, operands[1].type);
    if (literal_of(inputs[0]) == 1) return operands[1];
  }
  const Tensor result =
      name == "MUL" ? b_.multiply(operands[0], operands[1]) : b_.combine(name, operands[0], operands[1]);
  return b_.cast(negated_if(kind == "equal", result), type_of(dtype));
}

Tensor Lowering::plain_reduction(const Node& node) {
  const Tensor x = plain(node.inputs[0]);
  const Ints shape = to_ints(node.outputs[0].shape);
  const std::string& kind = node.kind();
  if (x.type == Element::kBool) return b_.reduce(kind == "sum" ? "REDUCE_ANY" : "REDUCE_ALL", x, shape);
  if (x.type != Element::kFloat32 && (x.type != Element::kInt32 || kind != "sum"))
    unsupported("TOSA has no '{}' for {}", kind, name_of(dtype_of(x.type)));
  const Tensor total = b_.reduce(kind == "prod" ? "REDUCE_PRODUCT" : "REDUCE_SUM", x, shape);
  const double share = static_cast<double>(ir::product(node.outputs[0].shape).constant()) /
                       static_cast<double>(node.inputs[0].count().constant());
  return kind == "mean" ? b_.multiply(total, Builder::scalar(share, x.type)) : total;
}

Tensor Lowering::plain_layer(const Node& node) {
  if (node.is(kNorm)) return plain(decompose_norm(node));
  if (node.is(kSoftmax)) return plain(decompose_softmax(node));
  if (node.is(kAttention)) return plain(decompose_attention(node));
  if (node.is(kResize))
    return Resize::of(node, b_.specification)
        ->apply(b_, plain(node.inputs[0]), to_ints(node.outputs[0].shape));
  if (node.is(kPool)) {
    const Tensor means = tosa::pool(b_, node, plain(node.inputs[0]), 0);
    return pool_factor(node) == 1 ? means
                                  : b_.multiply(means, Builder::scalar(pool_factor(node), means.type));
  }
  if (!node.is(kMatmul) && !node.is(kConv) && !node.is(kConvTranspose))
    unsupported("TOSA has no {}", node.primitive->name);
  const Tensor x = plain(node.inputs[steps::Layer::kX]);
  const Tensor weight = plain(node.inputs[steps::Layer::kWeight]);
  Value bias = node.optional(steps::Layer::kBias);
  if (node.is(kMatmul) && (!weight.constant || weight.rank() > 2)) {
    const Tensor result = multiply_matrices(b_, x, 0, weight, 0);
    return bias ? b_.combine("ADD", result, plain(bias)) : result;
  }
  if (!bias) bias = full({node.outputs[0].shape[node.is(kMatmul) ? -1 : 1]}, 0, DType::kFloat32);
  return apply_layer(b_, node, {x, 0, weight, plain(bias), [](const Tensor& sums, int64_t) { return sums; }});
}

}  // namespace rushlight::tosa

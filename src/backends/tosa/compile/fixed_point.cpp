#include "backends/tosa/compile/lowering.h"

namespace rushlight::tosa {

using namespace ir;  // NOLINT(google-build-using-namespace)

Number Lowering::number(Value x) {
  if (numbers_.contains(x)) return numbers_.at(x);
  const Node& node = x.node();
  const std::optional<Affine> affine = node.is(kDequantize) ? affine_of(node) : std::nullopt;
  if (affine && (!node.is_static || size_of(node.inputs[0].dtype()) <= 2))
    return Number::of(plain(node.inputs[0]), affine->scale, affine->zero_point);
  if (node.is_static && (node.primitive->role != Role::kView || !is_movement(node)))
    return Number::constant(x);
  const Value other = simpler(node);
  const Number made = other ? number(other) : make_number(node);
  return numbers_[x] = made.with(b_.expand(made.integers, to_ints(x.shape())));
}

Number Lowering::make_number(const Node& node) {
  if (is_movement(node)) return moved_number(node);
  if (node.is(kUnary)) return unary_number(node);
  if (node.is(kBinary)) return binary_number(node);
  if (node.is(kPool) || (node.is(kReduce) && node.kind() == "mean")) return mean_number(node);
  if (node.is(kReduce) && node.kind() == "sum")
    return math_.sum(number(node.inputs[0]), to_ints(node.outputs[0].shape));
  if (node.is(kResize)) return resized_number(node);
  if (node.is(kSoftmax)) return softmax(node);
  if (node.is(kNorm)) return norm(node);
  if (node.is(kAttention)) return attention(node);
  if (is_layer(node)) return quantized_layer(node, std::nullopt);
  if (node.is(kMatmul)) {
    const Number left = number(node.inputs[steps::Matmul::kX]);
    const Number result = product(left, number(node.inputs[steps::Matmul::kWeight]));
    const Value bias = node.optional(steps::Matmul::kBias);
    return bias ? math_.combine("ADD", result, number(bias)) : result;
  }
  if (node.is(kDequantize)) unsupported("TOSA's activations have one fixed scale");
  unsupported("TOSA has no {} on quantized numbers",
              node.has(steps::WithKind::kKind) ? "'" + node.kind() + "'" : std::string(node.primitive->name));
}

Number Lowering::moved_number(const Node& node) {
  const bool pads_with_zero = node.is(kPad) && literal_of(node.inputs[1]) == 0;
  Values data = node.is(kGather) || pads_with_zero ? node.inputs.before(1) : node.inputs;
  if (node.is(kSelect)) data = data.from(steps::Select::kA).map(unexpanded);
  List<Number> numbers = data.map([this](Value x) { return number(x); });
  if (numbers.size() > 1) numbers = math_.align(numbers);
  Number result = std::ranges::max(numbers, {}, &Number::bound);
  return result.with(move(node, [&](Value x) {
    if (!data.contains(x)) return Builder::scalar(result.zero_point, result.integers.type);
    return numbers[data.index_of(x)].integers;
  }));
}

Number Lowering::unary_number(const Node& node) {
  const std::string& kind = node.kind();
  if (const Value composed = compiler::as_arithmetic(node)) return number(composed);
  Number x = number(node.inputs[0]);
  if (kind == "neg") return math_.multiply(x, -1);
  if (kind == "abs") return math_.combine("MAXIMUM", x, math_.multiply(x, -1));
  const double alpha = node.get(steps::Unary::kAlpha);
  const double beta = node.get(steps::Unary::kBeta);
  if (kind != "clamp")
    return math_.look_up(x, [&](Value samples) { return unary(kind, samples, alpha, beta); });
  if (alpha > -x.limit()) x = math_.combine("MAXIMUM", x, Number::constant(alpha));
  if (beta < x.limit()) x = math_.combine("MINIMUM", x, Number::constant(beta));
  return x.within(std::max({-alpha, beta, x.scale}));
}

Number Lowering::binary_number(const Node& node) {
  static const std::map<std::string_view, std::string_view> kNames{
      {"add", "ADD"}, {"sub", "SUB"}, {"max", "MAXIMUM"}, {"min", "MINIMUM"}};
  const std::string& kind = node.kind();
  const Values inputs = node.inputs.map(unexpanded);
  if (kind == "div" && inputs[1].node().is_static) return number(inputs[0] * (1 / inputs[1]));
  if (!kNames.contains(kind) && kind != "mul" && kind != "div")
    unsupported("TOSA has no '{}' on quantized numbers", kind);
  const Number a = number(inputs[0]);
  if (const std::optional<double> factor = literal_of(inputs[1]); factor && kind == "mul")
    return math_.multiply(a, *factor);
  const Number b = number(inputs[1]);
  if (kind == "mul") return math_.multiply(a, b);
  return kind == "div" ? math_.divide(a, b) : math_.combine(kNames.at(kind), a, b);
}

Number Lowering::mean_number(const Node& node) {
  const Number x = number(node.inputs[0]);
  if (node.is(kReduce)) return math_.mean(x, to_ints(node.outputs[0].shape));
  if (!is_narrow(x.integers.type)) unsupported("its input is not quantized");
  return math_.multiply(x.with(tosa::pool(b_, node, x.integers, x.zero_point)), pool_factor(node));
}

/// The weights add up to 1, so the zero point passes through.
Number Lowering::resized_number(const Node& node) {
  const Number x = number(node.inputs[0]);
  if (!is_narrow(x.integers.type)) unsupported("its input is not quantized");
  const Resize resizing = *Resize::of(node, b_.specification);
  const auto gain = static_cast<double>(resizing.gain());
  const Tensor sums = resizing.apply(b_, x.integers, to_ints(node.outputs[0].shape));
  return x.with(math_.rescale({sums, 1, 0, gain * static_cast<double>(-least_of(dtype_of(x.integers.type)))},
                              {1 / gain}, x.integers.type, 0));
}

Number Lowering::product(const Number& a, const Number& b) {
  if (!is_narrow(a.integers.type) || !is_narrow(b.integers.type)) unsupported("its inputs are not quantized");
  const double bound = a.bound * b.bound * static_cast<double>(a.integers.shape[-1]);
  if (bound >= (a.integers.type == Element::kInt8 ? 0x1p31 : 0x1p47)) unsupported("its sums could overflow");
  return {multiply_matrices(b_, a.integers, a.zero_point, b.integers, b.zero_point), a.scale * b.scale, 0,
          bound};
}

}  // namespace rushlight::tosa

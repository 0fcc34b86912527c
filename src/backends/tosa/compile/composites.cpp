// Softmax, norms and attention in fixed point. Their ranges follow from the mathematics, so nothing inside
// them needs calibrating.

#include "backends/tosa/compile/lowering.h"

#include "compiler/evaluate.h"
#include "ir/rewrite.h"

namespace rushlight::tosa {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

// exp(-x) rounds to zero in 8 and in 16 bits for an x above these.
constexpr double kInt8Cutoff = 6.3;
constexpr double kInt16Cutoff = 11.2;
// A norm must not enlarge differences below this share of its input's range.
constexpr double kRoundingNoise = 0x1p-22;

Ints row_shape(const Number& x) { return x.integers.shape.with(-1, 1); }

/// The mask, clamped to at least `least`, and a bool for where it was minus infinity, which may be null.
std::pair<Value, Value> bounded_mask(Value mask, double least) {
  const Node& node = mask.node();
  if (node.is_static) {
    // Only the differences within a row count.
    const Value top = reduce("max", mask, {mask.rank() - 1}, true);
    return {clamp(mask - where(equal(top, -kInfinity), 0, top), least, {}), equal(mask, -kInfinity)};
  }
  if (node.primitive->role == Role::kView) {
    const auto [inner, hides] = bounded_mask(node.inputs[0], least);
    return {remake(node, {inner}),
            hides ? emit(*node.primitive, {hides}, {DType::kBool, mask.shape()}, node.attributes) : hides};
  }
  using enum steps::Select::Input;
  if (!node.is(kSelect) || literal_of(node.inputs[kA]) != 0 || literal_of(node.inputs[kB]) != -kInfinity)
    return {mask, {}};
  return {where(node.inputs[kCondition], convert(0, mask.dtype()), least),
          logical_not(node.inputs[kCondition])};
}

}  // namespace

/// For an `x` that is not positive. The result is as precise as the tables allow, or else a byte.
Number Lowering::exponential(const Number& x, Element precision) {
  const auto curve = [](Value samples) { return exp(minimum(samples, 0)); };
  const bool is_wide = b_.specification.has_wide_tables();
  const double cutoff = precision == Element::kInt8 ? kInt8Cutoff : kInt16Cutoff;
  const Number index = is_wide ? math_.narrow(x, Element::kInt16, cutoff / 32768)
                               : math_.narrow(x, Element::kInt8, cutoff / 255, INT8_MAX);
  if (is_wide || precision != Element::kInt8) {
    const Number powers = math_.look_up(index, curve);
    return precision == Element::kInt8 ? math_.narrow(powers, precision, 1.0 / 255, INT8_MIN)
                                       : math_.narrow(powers, precision, 1.0 / INT16_MAX);
  }
  const Value table = quantize(curve(iota(256, -255) * index.scale), {1.0f / 255, INT8_MIN}, {});
  return Number::of(b_.map("TABLE", {index.integers}, precision, {}, {b_.place(Builder::constant(table))}),
                    1.0 / 255, INT8_MIN);
}

Number Lowering::softmax(const Node& node) {
  const Number x = number(node.inputs[0]);
  const Number shifted = math_.combine("SUB", x, x.with(b_.reduce("REDUCE_MAX", x.integers, row_shape(x))));
  if (x.integers.type != Element::kInt8 && !b_.specification.has_wide_tables())
    unsupported("{} has no TABLE on 16 bits", b_.specification.name);
  // The difference of two bytes is a byte again, so its table loses nothing.
  const Number powers = x.integers.type == Element::kInt8
                            ? math_.look_up(math_.narrow(shifted, Element::kInt8, x.scale, INT8_MAX),
                                            [](Value samples) { return exp(samples); })
                            : exponential(shifted, Element::kInt16);
  const Number total = math_.sum(powers, row_shape(x));
  return node.get(steps::Softmax::kLog) ? math_.combine("SUB", shifted, math_.logarithm(total))
                                        : math_.divide(powers, total, 1);
}

/// Each row is magnified before it is squared, since a quiet one would lose its variance in rounding.
Number Lowering::norm(const Node& node) {
  Number x = number(node.inputs[0]);
  const Ints row = row_shape(x);
  const bool is_centered = node.get(steps::Norm::kCentered);
  const double span = is_centered ? 2 * x.limit() : x.limit();
  const Number top = x.with(b_.reduce("REDUCE_MAX", x.integers, row));
  const Number bottom = x.with(b_.reduce("REDUCE_MIN", x.integers, row));
  const Number center = is_centered ? math_.mean(x, row) : Number::constant(0);
  const Number peak =
      math_.combine("MAXIMUM", math_.combine("SUB", top, center), math_.combine("SUB", center, bottom));
  if (is_centered) x = math_.combine("SUB", x, center);
  const Number noise =
      Number::constant(std::max(std::sqrt(node.get(steps::Norm::kEpsilon)), span * kRoundingNoise));
  const List<Number> large =
      math_.magnify({x.within(span), noise}, math_.combine("ADD", peak.within(span), noise));
  const Number variance = math_.combine("ADD", math_.mean(math_.multiply(large[0], large[0]), row),
                                        math_.multiply(large[1], large[1]));
  x = math_.divide_by_root(large[0], variance.within(1.1),
                           std::sqrt(static_cast<double>(x.integers.shape[-1])));
  if (const Value weight = node.optional(steps::Norm::kWeight)) x = math_.multiply(x, number(weight));
  if (const Value bias = node.optional(steps::Norm::kBias)) x = math_.combine("ADD", x, number(bias));
  return x;
}

/// The weights are divided by their sum only after the product, so that the largest always has all its bits.
Number Lowering::attention(const Node& node) {
  const Number query = number(node.inputs[steps::Attention::kQuery]);
  const Number key = number(transpose(node.inputs[steps::Attention::kKey]));
  Number scores = math_.multiply(product(query, key), node.get(steps::Attention::kScale));
  Value hides;
  if (const Value mask = full_mask(node)) {
    Value bounded;
    std::tie(bounded, hides) = bounded_mask(mask, -2 * scores.limit() - kInt16Cutoff);
    scores = math_.combine("ADD", scores, number(bounded));
  }
  if (scores.integers.type == Element::kInt48) scores = math_.align({scores})[0];
  const Number coarse =
      b_.specification.is_u55 ? math_.narrow(scores, Element::kInt16, scores.limit() / INT16_MAX) : scores;
  const Number top = coarse.with(b_.reduce("REDUCE_MAX", coarse.integers, row_shape(scores)));
  const Number values = number(node.inputs[steps::Attention::kValue]);
  const Number powers = exponential(math_.combine("SUB", scores, top), values.integers.type);
  const Number total = math_.sum(powers, row_shape(scores));
  Number result = math_.divide(product(powers, values), total, values.limit());
  if (!hides) return result;
  const Value sees_any = sum(logical_not(hides), {-1}, true);
  if (sees_any.node().is_static && compiler::holds_everywhere(sees_any)) return result;
  return math_.multiply(result, number(where(sees_any, convert(1, DType::kFloat32), 0)));
}

}  // namespace rushlight::tosa

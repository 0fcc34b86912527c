#include "backends/tosa/compile/lowering.h"

#include "compiler/evaluate.h"
#include "compiler/passes/expansions.h"
#include "ir/rewrite.h"

namespace rushlight::tosa {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

/// Constant integers with no zero point, and their scales, which have the same rank.
struct Weights {
  Value integers;
  Value scales;
  int64_t largest;
};

Weights weights_of(Value weight) {
  const Node& node = weight.node();
  if (node.is(kDequantize) && node.is_static) {
    const Value scales = compiler::scales_of(node);
    const Levels levels = Levels::of(node);
    if (compiler::is_symmetric(node) && levels.dtype == DType::kInt8)
      return {node.inputs[0], scales, std::max(-levels.low, levels.high)};
    if (scales.count() != std::ranges::max(to_ints(scales.shape())))
      unsupported("TOSA has no weights in blocks");
    const Value centered = dequantize(node.inputs[0], full(scales.shape(), 1, DType::kFloat32),
                                      node.inputs[steps::Conversion::kZeroPoint], levels);
    if (!compiler::holds_everywhere((centered >= INT8_MIN) & (centered <= INT8_MAX)))
      unsupported("TOSA's weights have at most 8 bits");
    return {centered, scales, -INT8_MIN};
  }
  if (!node.is_static || node.primitive->role != Role::kView)
    unsupported("its weights are not quantized constants");
  const Weights inner = weights_of(node.inputs[0]);
  if (!node.is(kPermute) && inner.scales.count() != 1)
    unsupported("its weights are rearranged after they are dequantized");
  return {emit(*node.primitive, {inner.integers}, {inner.integers.dtype(), weight.shape()}, node.attributes),
          node.is(kPermute) ? permute(inner.scales, node.get(kPermutation))
                            : reshape(inner.scales, Shape(weight.rank(), 1)),
          inner.largest};
}

/// Whether 32-bit arithmetic computes it, which is more exact than a table of 16 bits.
bool is_arithmetic(Value x) {
  const Node& node = x.node();
  if (node.is_static || node.is(kDequantize)) return true;
  const std::string& kind = node.kind();
  const List<std::string> kinds{"add", "sub",   "mul",        "max",         "min",      "neg",
                                "abs", "clamp", "leaky_relu", "hardsigmoid", "hardswish"};
  return (kinds.contains(kind) || (kind == "div" && node.inputs[1].node().is_static)) &&
         std::ranges::all_of(node.inputs, is_arithmetic);
}

/// NPUs average a whole image fastest as one window. That rounds to the input's steps.
Value as_pooling(Value x, const Affine& wanted) {
  const Node& node = x.node();
  const Node* source =
      node.is(kReduce) && node.kind() == "mean" ? made_by(kDequantize, node.inputs[0]) : nullptr;
  if (source == nullptr || affine_of(*source) != wanted || x.rank() != 4) return x;
  const Shape size = node.inputs[0].shape().from(2);
  const bool fits = x.shape() == Shape{1, node.inputs[0].size(1), 1, 1} && node.inputs[0].size(0) == 1 &&
                    std::ranges::max(to_ints(size)) <= 256;
  return fits ? ir::pool(node.inputs[0], size, {{1, 1}, {1, 1}, {0, 0}, {0, 0}}, {"mean"})[0] : x;
}

}  // namespace

Tensor Lowering::quantized(Value x, const Grid& grid) {
  const Node& node = x.node();
  const Element type = type_of(grid.levels.dtype);
  // This only checks that TOSA has such a grid.
  Number::of(Builder::scalar(0, type), grid.affine.scale, grid.affine.zero_point);
  if (node.is_static) return Builder::constant(quantize(x, grid.affine, grid.levels));
  if (node.is(kUnary) && node.kind() == "clamp")
    return quantized(node.inputs[0], {grid.affine, compiler::as_levels(node, grid.affine, grid.levels)});
  if (const Node* source = node.is(kDequantize) ? nullptr : compiler::sole_source(x)) {
    if (source->inputs[0].dtype() == DType::kInt8 || !is_arithmetic(x)) return from_table(x, *source, grid);
  }
  if (const Value other = simpler(node)) return quantized(other, grid);
  if (is_movement(node)) return move(node, [&](Value input) { return quantized(input, grid); });

  if (is_layer(node)) return quantized_layer(node, grid).integers;
  const Number result = number(as_pooling(x, grid.affine));
  // These two round to their input's steps first.
  if ((node.is(kPool) || node.is(kResize)) && is_narrow(result.integers.type) &&
      result.scale >= 2 * grid.affine.scale)
    unsupported("TOSA cannot give it a finer scale than its input's");
  return clamped(math_.narrow(result, type, grid.affine.scale, grid.affine.zero_point).integers, grid.levels);
}

Tensor Lowering::clamped(const Tensor& x, const Levels& levels) {
  // Symmetric levels leave out only the lowest integer, which is not worth an operator.
  const int64_t lowest = x.type == Element::kInt16 ? -INT16_MAX : INT8_MIN;
  if (levels.low <= lowest && levels.high == greatest_of(levels.dtype)) return x;
  return b_.clamp(x, static_cast<double>(levels.low), static_cast<double>(levels.high));
}

Tensor Lowering::from_table(Value x, const Node& source, const Grid& grid) {
  const Number index = number(Value(const_cast<Node&>(source), 0));
  const Element type = type_of(grid.levels.dtype);
  const auto curve = [&](Value samples) { return compiler::tabulate(x, samples); };
  if (index.integers.type == Element::kInt8 && type == Element::kInt8) {
    const Value samples = dequantize(convert(iota(256, INT8_MIN), DType::kInt8), *affine_of(source), {});
    return b_.map("TABLE", {index.integers}, type, {},
                  {b_.place(Builder::constant(quantize(curve(samples), grid.affine, grid.levels)))});
  }
  const int64_t steps =
      std::max(grid.levels.high - grid.affine.zero_point, grid.affine.zero_point - grid.levels.low);
  const Number result = math_.look_up(index, curve, static_cast<double>(steps) * grid.affine.scale);
  return clamped(math_.narrow(result, type, grid.affine.scale, grid.affine.zero_point).integers, grid.levels);
}

/// Without a grid, the results are int32 with one scale.
Number Lowering::quantized_layer(const Node& node, const std::optional<Grid>& grid) {
  const Number x = number(node.inputs[0]);
  if (!is_narrow(x.integers.type)) unsupported("its input is not quantized");
  const Weights weights = weights_of(node.inputs[steps::Layer::kWeight]);
  const int64_t axis = node.is(kConv) ? 0 : 1;
  const int64_t outputs = weights.integers.size(axis).constant();
  if (weights.scales.count() != 1 &&
      weights.scales.shape() != Shape(weights.scales.rank(), 1).with(axis, outputs))
    unsupported("TOSA's weights have one scale for each output channel");
  const Value bias = node.optional(steps::Layer::kBias);
  if (bias && !bias.node().is_static) unsupported("its bias is not constant");

  const List<double> scales = numbers_of(weights.scales).map([&](double scale) { return scale * x.scale; });
  const List<double> biases = bias ? numbers_of(bias) : List<double>(outputs);
  const Element sums = accumulator_of(x.integers.type);
  const double products = x.bound *
                          static_cast<double>(weights.largest * weights.integers.count().constant()) /
                          static_cast<double>(outputs);
  double bound = products;
  double limit = 0;
  const Ints offsets = range(0, outputs).map([&](int64_t channel) {
    const double scale = scales[channel % scales.size()];
    const double most = products + std::abs(biases[channel] / scale);
    if (!(most < (sums == Element::kInt32 ? 0x1p31 : 0x1p39))) unsupported("its sums could overflow");
    bound = std::max(bound, most);
    limit = std::max(limit, most * scale);
    return static_cast<int64_t>(std::llround(biases[channel] / scale));
  });

  Number result =
      grid ? Number{{}, grid->affine.scale, grid->affine.zero_point} : Number{{}, limit * 0x1p-28, 0, 0x1p28};
  const auto epilogue = [&](const Tensor& part, int64_t first) {
    const List<double> own = scales.size() == 1 ? scales : scales.from(first).before(part.shape[1]);
    const List<double> ratios = own.map([&](double scale) { return scale / result.scale; });
    const Tensor rescaled = math_.rescale(
        {part, 1, 0, bound}, ratios, grid ? type_of(grid->levels.dtype) : Element::kInt32, result.zero_point);
    return grid ? clamped(rescaled, grid->levels) : rescaled;
  };
  const bool is_int4 = weights.largest < 8 && b_.specification.has_int4 && x.integers.type == Element::kInt8;
  const Layer layer{x.integers, x.zero_point,
                    Builder::constant(weights.integers, is_int4 ? Element::kInt4 : Element::kInt8),
                    Builder::constant(constant(offsets, DType::kInt64, {outputs}), sums), epilogue};
  return result.with(apply_layer(b_, node, layer));
}

}  // namespace rushlight::tosa

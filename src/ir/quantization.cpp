#include "ir/ops.h"

namespace rushlight::ir {
namespace {

Value emit_conversion(const Primitive& primitive, Value x, Value scale, Value zero_point,
                      const Levels& levels, DType result) {
  if (category_of(levels.dtype) != Category::kInteger || size_of(levels.dtype) > 4)
    unsupported("there is no quantizing to {}", name_of(levels.dtype));
  if (levels.low > levels.high || levels.low < least_of(levels.dtype) ||
      levels.high > greatest_of(levels.dtype))
    unsupported("{} cannot hold the integers from {} to {}", name_of(levels.dtype), levels.low, levels.high);
  if (is_float(zero_point.dtype())) unsupported("a zero point must be an integer");
  if (scale.count() == 1) scale = reshape(scale, {});
  for (int64_t axis = 0; axis < scale.rank(); ++axis) {
    const Size& blocks = scale.size(axis);
    if (blocks != x.size(axis))
      require(equal(floor_mod(x.size(axis), max(blocks, 1)), 0),
              "the scales must divide the tensor into equal blocks");
  }
  zero_point = zero_point.count() == 1 ? expand(reshape(to_index(zero_point), {}), scale.shape())
                                       : reshape(to_index(zero_point), scale.shape());
  return emit(primitive, {x, convert(scale, DType::kFloat32), zero_point}, {result, x.shape()},
              levels.attributes());
}

}  // namespace

Levels Levels::of(const Node& node) {
  return {node.is(kQuantize) ? node.outputs[0].dtype : node.inputs[0].dtype(),
          node.get(steps::WithLevels::kLow), node.get(steps::WithLevels::kHigh)};
}

Value quantize(Value x, Value scale, Value zero_point, const Levels& levels) {
  return emit_conversion(kQuantize, convert(x, DType::kFloat32), scale, zero_point, levels, levels.dtype);
}

Value quantize(Value x, const Affine& affine, const Levels& levels) {
  return quantize(x, affine.scale, affine.zero_point, levels);
}

Value dequantize(Value x, Value scale, Value zero_point, const Levels& levels) {
  return emit_conversion(kDequantize, x, scale, zero_point, {x.dtype(), levels.low, levels.high},
                         DType::kFloat32);
}

Value dequantize(Value x, const Affine& affine, const Levels& levels) {
  return dequantize(x, affine.scale, affine.zero_point, levels);
}

std::optional<Affine> affine_of(const Node& node) {
  const std::optional<double> scale = literal_of(node.inputs[1]);
  const std::optional<double> zero_point = literal_of(node.inputs[steps::Conversion::kZeroPoint]);
  if (!scale || !zero_point) return std::nullopt;
  return Affine{static_cast<float>(*scale), static_cast<int64_t>(*zero_point)};
}

std::optional<Affine> quantized_result(const Node& node) {
  const std::optional<Affine> affine = affine_of(node);
  const Levels all = Levels::all_of(node.outputs[0].dtype);
  const bool fits =
      affine && size_of(all.dtype) <= 2 && all.low <= affine->zero_point && affine->zero_point <= all.high;
  return fits && !node.is_static ? affine : std::nullopt;
}

bool has_conversions(const Graph& graph) {
  bool found = false;
  for_each_node(graph.body, [&](const Node& node) { found |= is_conversion(node); });
  return found;
}

Value split_into_blocks(Value x, const Shape& counts) {
  Shape shape;
  for (const int64_t axis : all_axes(x))
    shape = shape + Shape{counts[axis],
                          counts[axis] == x.size(axis) ? 1 : floor_div(x.size(axis), max(counts[axis], 1))};
  return reshape(x, shape);
}

Values spread_scales(const Node& node) {
  Values inputs = node.inputs;
  const Shape& shape = inputs[0].shape();
  const Shape& counts = inputs[1].shape();
  if (counts == shape) return {};
  const auto is_in_blocks = [&](int64_t axis) { return counts[axis] != 1 && counts[axis] != shape[axis]; };
  if (std::ranges::any_of(range(0, counts.size()), is_in_blocks))
    inputs = inputs.map([&](Value x) { return split_into_blocks(x, counts); });
  const Type type{node.outputs[0].dtype, inputs[0].shape()};
  inputs = inputs.map([&](Value x) { return expand(x, type.shape); });
  return {reshape(emit(*node.primitive, inputs, type, node.attributes), shape)};
}

Values choose_scale(Value x, const Levels& levels, bool symmetric, double least_scale) {
  const Shape shape = x.shape().with(-1, 1);
  Attributes attributes = levels.attributes();
  attributes = attributes + Attributes({{steps::ChooseScale::kSymmetric, symmetric},
                                        {steps::ChooseScale::kLeastScale, least_scale}});
  return add_node(kChooseScale, {convert(x, DType::kFloat32)},
                  {{DType::kFloat32, shape}, {DType::kInt64, shape}}, attributes)
      .results();
}

}  // namespace rushlight::ir

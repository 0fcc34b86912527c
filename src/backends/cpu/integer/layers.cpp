// A layer first becomes an integer one with float results. Residuals and activations are fused into that as
// into any other, and a `quantize` after it then folds into its scales.

#include "backends/cpu/integer/integer.h"
#include "compiler/evaluate.h"

namespace rushlight::cpu {
namespace {

using enum steps::Layer::Input;
using enum steps::IntegerLayer::MoreInputs;
using enum steps::IntegerMatmul::RowInputs;

/// The inputs and attributes of an integer layer, as they are found.
struct Layer {
  Values inputs = Values(kRowZeroPoint + 1);
  Attributes attributes;
  float image_scale = 1;
};

bool take_image(const Node& node, Layer& layer) {
  if (const std::optional<Quantized> x = quantized_source(node.inputs[0])) {
    layer.inputs[kX] = x->integers;
    layer.attributes.set({steps::IntegerLayer::kXZeroPoint, x->affine.zero_point});
    layer.image_scale = x->affine.scale;
    return true;
  }
  const Node* source = node.is(kMatmul) ? made_by(kDequantize, node.inputs[0]) : nullptr;
  if (source == nullptr || size_of(source->inputs[0].dtype()) > 2) return false;
  const Shape rows = node.inputs[0].shape().with(-1, 1);
  const Shape& counts = source->inputs[steps::Conversion::kScale].shape();
  const auto is_in_blocks = [&](int64_t axis) { return counts[axis] != 1 && counts[axis] != rows[axis]; };
  if (std::ranges::any_of(range(0, counts.size()), is_in_blocks)) return false;
  layer.inputs[kX] = source->inputs[0];
  layer.inputs[kRowScale] = expand(source->inputs[steps::Conversion::kScale], rows);
  layer.inputs[kRowZeroPoint] = expand(source->inputs[steps::Conversion::kZeroPoint], rows);
  return true;
}

/// A weight, or its scales, as [outputs, size..., depth].
Value by_output(const Node& node, Value weight) {
  if (weight.rank() == 0) return reshape(weight, Shape(node.inputs[kWeight].rank(), 1));
  return node.is(kConv) ? move_axis(weight, 1, -1) : transpose(weight);
}

bool take_constant_weight(const Node& node, Layer& layer) {
  const Node* source = made_by(kDequantize, node.inputs[kWeight]);
  if (source == nullptr || !source->is_static || (node.is(kMatmul) && node.inputs[kWeight].rank() != 2))
    return false;
  const Value integers = by_output(node, source->inputs[0]);
  const Value scale = by_output(node, source->inputs[steps::Conversion::kScale]);
  const Size& outputs = integers.size(0);
  const Size& blocks = scale.size(-1);
  if (scale.count() != scale.size(0) * blocks || (scale.size(0) != 1 && scale.size(0) != outputs))
    return false;

  const auto in_blocks = [&](Value x) {
    return convert(reshape(x, x.shape().replacing(-1, {blocks, floor_div(x.size(-1), blocks)})),
                   DType::kInt32);
  };
  const Value zero_point = by_output(node, source->inputs[steps::Conversion::kZeroPoint]);
  Value centered = literal_of(source->inputs[steps::Conversion::kZeroPoint]) == 0
                       ? in_blocks(integers)
                       : in_blocks(integers) - in_blocks(zero_point);
  Size groups = node.is(kConv) ? node.size(steps::Conv::kGroups) : 1;
  centered = reshape(centered, integers.shape());
  // So few channels would leave a vector nearly empty. As one dense group they fill a quad, and zeros are
  // exact.
  const bool becomes_dense = is_depthwise(node) && groups.high() <= steps::kQuad;
  if (becomes_dense) {
    centered =
        centered * convert(equal(along(iota(groups), 0, centered.rank()), iota(groups)), DType::kInt32);
    groups = 1;
    layer.attributes.set({steps::Conv::kGroups, groups});
  }
  std::optional<PackedWeights> packed =
      pack_integers(reshape(centered, centered.shape().replacing(0, {groups, floor_div(outputs, groups)})),
                    blocks.constant(), is_depthwise(node) && !becomes_dense);
  if (!packed) return false;
  layer.inputs[kWeight] = node.is(kConv) ? packed->weights : pick(packed->weights, 0, 0);
  layer.inputs[kScale] = expand(transpose(reshape(scale, {scale.size(0), blocks})), {blocks, outputs});
  layer.inputs[kWeightSums] = packed->sums;
  layer.attributes = layer.attributes + packed->attributes;
  return true;
}

bool take_varying_weight(const Node& node, Layer& layer) {
  const std::optional<Quantized> weight =
      node.is(kMatmul) ? quantized_source(node.inputs[kWeight]) : std::nullopt;
  if (!weight) return false;
  layer.inputs[kWeight] = weight->integers;
  layer.inputs[kScale] = full({1, weight->integers.size(-1)}, weight->affine.scale, DType::kFloat32);
  layer.attributes.set({steps::IntegerLayer::kWeightZeroPoint, weight->affine.zero_point});
  return true;
}

constexpr steps::Flag kIsHigh{"is_high"};

Values decompose_byte(const Node& node) {
  const Value x = node.inputs[0];
  if (!node.get(kIsHigh)) return {convert(x, DType::kUint8)};
  // Less this, the quotient rounds down.
  constexpr double kHalfOfByte = 127.5;
  return {quantize(to_float(x) - (static_cast<double>(least_of(x.dtype())) + kHalfOfByte), Affine{256, 0},
                   Levels::all_of(DType::kUint8))};
}

/// One of the two bytes of 16-bit integers, once those are made unsigned.
constexpr Primitive kByte{.name = "byte", .decompose = decompose_byte};

/// With 16-bit inputs, a layer is the sum of one over their low bytes and one over their high bytes. Those
/// have all the microkernels.
Value by_bytes(const Primitive& primitive, const Layer& layer, const Type& type) {
  const Value x = layer.inputs[kX];
  const int64_t zero_point = layer.attributes.get(steps::IntegerLayer::kXZeroPoint) - least_of(x.dtype());
  const auto part = [&](bool is_high, const Values& inputs) {
    return emit(
        primitive, inputs.with(kX, emit(kByte, {x}, {DType::kUint8, x.shape()}, {{kIsHigh, is_high}})), type,
        layer.attributes +
            Attributes{{steps::IntegerLayer::kXZeroPoint, is_high ? zero_point / 256 : zero_point % 256}});
  };
  const Value low = part(false, layer.inputs.with(kBias, {}));
  return part(true, layer.inputs.with(kResidual, low).with(kScale, layer.inputs[kScale] * 256));
}

Values make_integer_layer(const Node& node) {
  Layer layer{.attributes = node.attributes};
  if (node.is_static || node.inputs[kWeight].count().low() == 0 || !take_image(node, layer) ||
      !(take_constant_weight(node, layer) || take_varying_weight(node, layer)))
    return {};
  layer.inputs[kBias] = node.optional(kBias);
  layer.inputs[kScale] = layer.inputs[kScale] * layer.image_scale;
  const Primitive& primitive = node.is(kConv) ? kIntegerConv : kIntegerMatmul;
  if (size_of(layer.inputs[kX].dtype()) == 2 && size_of(layer.inputs[kWeight].dtype()) == 1 &&
      !layer.inputs[kRowScale])
    return {by_bytes(primitive, layer, node.outputs[0])};
  return {emit(primitive, layer.inputs, node.outputs[0], layer.attributes)};
}

Values fold_scale(const Node& node) {
  const Node* layer =
      node.kind() == "mul" ? open_layer(node.inputs[0], {&kIntegerConv, &kIntegerMatmul}) : nullptr;
  if (layer == nullptr || layer->optional(kResidual) || !unexpanded(node.inputs[1]).node().is_static)
    return {};
  const Value factors = as_channel_vector(node.inputs[1], layer->is(kIntegerConv) ? 1 : -1);
  if (!factors || !compiler::holds_everywhere(abs(factors) < kInfinity)) return {};
  const Value bias = layer->optional(kBias);
  return {remake(
      *layer,
      layer->inputs.with(kScale, layer->inputs[kScale] * factors).with(kBias, bias ? bias * factors : bias))};
}

Values give_integers(const Node& node) {
  const Node* layer = open_layer(node.inputs[0], {&kIntegerConv, &kIntegerMatmul});
  const std::optional<Affine> out = quantized_result(node);
  if (layer == nullptr || !out || layer->inputs[kScale].size(0) != 1) return {};
  Values inputs = layer->inputs;
  Attributes attributes = layer->attributes + Levels::of(node).attributes();
  auto offset = static_cast<double>(out->zero_point);
  if (inputs[kResidual]) {
    const std::optional<Quantized> residual = quantized_source(inputs[kResidual]);
    if (!residual || residual->integers.dtype() != node.outputs[0].dtype) return {};
    const float ratio = residual->affine.scale / out->scale;
    inputs[kResidual] = residual->integers;
    attributes.set({steps::IntegerLayer::kResidualScale, static_cast<double>(ratio)});
    offset -= static_cast<double>(residual->affine.zero_point) * ratio;
  }
  inputs[kScale] = inputs[kScale] / out->scale;
  inputs[kBias] = inputs[kBias] ? inputs[kBias] / out->scale + offset
                                : full({inputs[kScale].size(1)}, offset, DType::kFloat32);
  return {emit_for(*layer, *layer->primitive, inputs, node.outputs[0], attributes)};
}

Values take_table(const Node& node) {
  const Value x = node.inputs[steps::LookUp::kX];
  const Node* layer = x.node().is(kIntegerConv) || x.node().is(kIntegerMatmul)
                          ? single_use_producer(*x.node().primitive, x)
                          : nullptr;
  if (layer == nullptr || layer->has(steps::IntegerLayer::kTable) || x.dtype() != DType::kUint8 ||
      x.type() != node.outputs[0])
    return {};
  const Bytes bytes = compiler::evaluate(node.inputs[steps::LookUp::kTable]);
  const std::span<const uint8_t> table = compiler::elements_of<uint8_t>(bytes);
  return {remake(*layer, layer->inputs, {{steps::IntegerLayer::kTable, Ints(table.begin(), table.end())}})};
}

}  // namespace

List<Rule> layer_rules() {
  return {{"convolve integers", &kConv, make_integer_layer},
          {"multiply matrices of integers", &kMatmul, make_integer_layer},
          {"fold a scale into an integer layer", &kBinary, fold_scale},
          {"let a layer give integers", &kQuantize, give_integers},
          {"let a layer look its results up", &kLookUp, take_table}};
}

}  // namespace rushlight::cpu

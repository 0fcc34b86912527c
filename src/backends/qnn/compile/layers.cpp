#include "backends/qnn/compile/lowering.h"

#include "compiler/evaluate.h"

namespace rushlight::qnn {

using namespace ir;  // NOLINT(google-build-using-namespace)

namespace {

using steps::Conv;
using steps::Pool;

constexpr int64_t kMostScaleSteps = 15;
/// The HTP may split a larger window by channel, and in floats it then adds the bias once for each part.
constexpr int64_t kLargestUnsplitField = 1 << 16;

/// Constant integers with no zero point, and scales of the same rank.
struct Quantized {
  Value integers;
  Value scales;
  int64_t largest;
};

std::optional<Quantized> as_quantized(Value weight) {
  const Node& node = weight.node();
  if (node.is(kPermute)) {
    const std::optional<Quantized> inner = as_quantized(node.inputs[0]);
    if (!inner) return std::nullopt;
    const Ints order = node.get(kPermutation);
    return Quantized{permute(inner->integers, order), permute(inner->scales, order), inner->largest};
  }
  if (!node.is(kDequantize) || !compiler::is_symmetric(node)) return std::nullopt;
  const Levels levels = Levels::of(node);
  const Value integers = node.inputs[0];
  if (integers.dtype() != DType::kInt8 && integers.dtype() != DType::kInt16) return std::nullopt;
  return Quantized{integers, compiler::scales_of(node), std::max(-levels.low - 1, levels.high)};
}

/// How many input elements one window spans, counting the gaps of dilation.
int64_t receptive_field(const Node& convolution) {
  const Ints weight = sizes_of(convolution.inputs[Conv::kWeight].shape());
  int64_t count = weight[convolution.is(kConv) ? 1 : 0];
  for (int64_t axis = 2; axis < weight.size(); ++axis)
    count *= (weight[axis] - 1) * convolution.get(Conv::kDilation)[axis - 2] + 1;
  return count;
}

/// The grid that covers a static float.
Grid grid_for(Value x, DType dtype) {
  const auto [least, greatest] = range_of(x);
  return Grid::covering(least, greatest, dtype);
}

}  // namespace

struct Lowering::Weights {
  Tensor tensor;
  /// One scale for all, or the largest scale of each output channel. Null for floats.
  Value scales;
  bool has_blocks = false;
};

/// The output channels are the first axis of a convolution's weights, and the last of a matmul's.
Lowering::Weights Lowering::weights_of(Value weight, const Tensor& x) {
  const std::optional<Quantized> found =
      x.grid && weight.node().is_static ? as_quantized(weight) : std::nullopt;
  if (!found) {
    Tensor tensor = lower_operand(weight, x.grid.has_value());
    if (x.grid && !tensor.grid) unsupported("its input is quantized, and its weights are not");
    return {tensor, tensor.grid ? convert(Value(tensor.grid->affine.scale), DType::kFloat32) : Value()};
  }
  const Ints shape = sizes_of(weight.shape());
  const Ints counts = sizes_of(found->scales.shape());
  const Ints axes = range(0, counts.size()).filter([&](int64_t axis) { return counts[axis] != 1; });
  const auto blocked = std::ranges::find_if(axes, [&](int64_t axis) { return counts[axis] != shape[axis]; });
  const bool has_blocks = blocked != axes.end();
  if (has_blocks ? product(weight.shape().from(2)) != 1 : axes.size() > 1)
    unsupported("the HTP has weights in blocks only for products and 1 x 1 convolutions");
  const Value largest = has_blocks ? reduce("max", found->scales, {*blocked}, true) : found->scales;
  if (only_checks_) return {{"", DType::kFloat32, shape}, flatten(largest), has_blocks};

  const bool is_int4 = found->largest < 8 && (has_blocks || !axes.empty() || weight.rank() == 2);
  const DType dtype = found->integers.dtype();
  const Bytes integers = compiler::evaluate(found->integers);
  const Tensor stored =
      b_.constant(dtype, shape, is_int4 ? compiler::as_nibbles(integers) : integers, is_int4);
  const auto floats = [this](Value values, const Ints& sizes) {
    return b_.constant(DType::kFloat32, sizes, compiler::evaluate(values)).name;
  };
  // Without blocks, the scales vary along one axis at most.
  const Ints scale_shape = has_blocks ? counts : counts.take(axes);
  std::string scales = floats(found->scales, scale_shape);
  onnx::Attributes attributes{{"axis", axes.empty() ? 0 : axes[0]}};
  if (has_blocks) {
    attributes["axis"] = *blocked;
    attributes["block_size"] = shape[*blocked] / counts[*blocked];
    // The HTP multiplies in integers only if each block's scale is a small multiple of its channel's.
    const Value unit = largest / kMostScaleSteps;
    const Value steps = unary("round", found->scales / unit);
    if (weight.rank() == 2 && compiler::holds_everywhere(abs(found->scales / unit - steps) < 1e-3))
      scales = b_.add("DequantizeLinear",
                      {b_.constant(convert(steps, DType::kUint8)).name, floats(unit, {shape[1]})},
                      {{"axis", int64_t{1}}})[0];
  }
  const int64_t count = product(to_shape(scale_shape)).constant();
  const std::string zeros(is_int4 ? (count + 1) / 2 : count * size_of(dtype), '\0');
  const Tensor zero_points = b_.constant(dtype, scale_shape, Bytes::holding(zeros), is_int4);
  const std::string name = b_.add("DequantizeLinear", {stored.name, scales, zero_points.name}, attributes)[0];
  return {{name, DType::kFloat32, shape}, flatten(largest), has_blocks};
}

Tensor Lowering::bias_of(Value bias, const Tensor& x, Value weight_scales) {
  if (!bias) return {};
  if (!x.grid) return b_.convert(lower(bias), {});
  if (!bias.node().is_static) unsupported("its bias is not constant");
  const Value scales = weight_scales * x.grid->affine.scale;
  const Value steps = unary("round", bias / scales);
  if (!compiler::holds_everywhere(abs(steps) < 0x1p31)) unsupported("its bias does not fit 32 bits");
  const Ints scale_shape = scales.count() == 1 ? Ints() : sizes_of(bias.shape());
  const List<std::string> inputs{
      b_.constant(convert(steps, DType::kInt32)).name,
      b_.constant(DType::kFloat32, scale_shape, compiler::evaluate(scales)).name,
      b_.constant(DType::kInt32, scale_shape, Bytes::holding(List<int32_t>(scales.count().constant()))).name};
  return {b_.add("DequantizeLinear", inputs, {{"axis", int64_t{0}}})[0], DType::kFloat32,
          sizes_of(bias.shape())};
}

Tensor Lowering::lower_convolution(const Node& node, const MaybeGrid& wanted) {
  const Tensor x = lower_operand(node.inputs[Conv::kX], wanted.has_value());
  const Weights weights = weights_of(node.inputs[Conv::kWeight], x);
  const Ints pads = node.get(Conv::kPadBefore) + node.get(Conv::kPadAfter);
  const auto at_least_0 = [](int64_t amount) { return std::max<int64_t>(amount, 0); };
  onnx::Attributes attributes{{"strides", node.get(Conv::kStride)},
                              {"dilations", node.get(Conv::kDilation)},
                              {"group", node.get(Conv::kGroups)},
                              {"kernel_shape", weights.tensor.shape.from(2)},
                              {"pads", pads.map(at_least_0)}};
  if (node.is(kConvTranspose)) {
    if (std::ranges::min(node.get(Conv::kPadBefore)) < 0)
      unsupported("the HTP has no transposed convolution that pads its result in front");
    attributes["output_padding"] = node.get(Conv::kPadAfter).map(std::negate()).map(at_least_0);
  } else if (std::ranges::min(pads) < 0) {
    unsupported("the HTP has no negative padding");
  }
  List<Tensor> inputs{x, weights.tensor};
  const Value bias = node.optional(Conv::kBias);
  const bool adds_bias_apart = bias && !x.grid && receptive_field(node) > kLargestUnsplitField;
  if (bias && !adds_bias_apart) inputs.push_back(bias_of(bias, x, weights.scales));
  const Tensor sums =
      b_.emit(node.is(kConv) ? "Conv" : "ConvTranspose", inputs, node.outputs[0], wanted, attributes);
  // The HTP would fold an addition back into the bias, so this subtracts.
  return adds_bias_apart ? b_.emit("Sub", {sums, lower(along(-bias, 1, x.shape.size()))}, node.outputs[0], {})
                         : sums;
}

Tensor Lowering::lower_matmul(const Node& node, const MaybeGrid& wanted) {
  const Shape& shape = node.outputs[0].shape;
  const Value left = node.inputs[steps::Matmul::kX];
  const Value right = node.inputs[steps::Matmul::kWeight];
  const Value bias = node.optional(steps::Matmul::kBias);
  const auto reshaped = [&](Value x, const Shape& sizes) {
    return b_.reshape(lower_operand(x, wanted.has_value()), sizes_of(sizes));
  };
  if (right.rank() > 2 || !right.node().is_static) {
    if (bias) unsupported("its weights are not constant, and it has a bias");
    const Size batch = product(right.shape().before(-2));
    const Shape result{batch, floor_div(product(shape.before(-1)), batch), shape[-1]};
    const List<Tensor> inputs{reshaped(left, result.with(-1, right.size(-2))),
                              reshaped(right, Shape{batch} + right.shape().from(-2))};
    return b_.emit("MatMul", inputs, {DType::kFloat32, result}, wanted);
  }
  const Type result{DType::kFloat32, {product(shape.before(-1)), shape[-1]}};
  const Tensor x = reshaped(left, result.shape.with(1, right.size(0)));
  const Weights weights = weights_of(right, x);
  if (!bias) return b_.emit("MatMul", {x, weights.tensor}, result, wanted);
  if (!weights.has_blocks)
    return b_.emit("Gemm", {x, weights.tensor, bias_of(bias, x, weights.scales)}, result, wanted);
  // Only a MatMul without a bias takes blocks. Its range is the result's, widened by the bias.
  const auto [least, greatest] = range_of(bias);
  const Grid widened = Grid::covering(wanted->least() - greatest, wanted->greatest() - least, wanted->dtype);
  const Tensor sums = b_.emit("MatMul", {x, weights.tensor}, result, widened);
  return b_.emit("Add", {sums, lower(bias, Grid::covering(least, greatest, wanted->dtype))}, result, wanted);
}

Tensor Lowering::lower_norm(const Node& node, const MaybeGrid& wanted) {
  using steps::Norm;
  const Shape& shape = node.outputs[0].shape;
  const Type rows{DType::kFloat32, {1, product(shape.before(-1)), shape[-1]}};
  const Tensor x = b_.reshape(lower_operand(node.inputs[Norm::kX], wanted.has_value()), sizes_of(rows.shape));
  const auto given_or = [&](Norm::Input input, int64_t number) {
    return node.optional(input) ? node.inputs[input] : full({shape[-1]}, number, DType::kFloat32);
  };
  const Value weight = given_or(Norm::kWeight, 1);
  if (x.grid && !weight.node().is_static) unsupported("its weight is not constant");
  List<Tensor> inputs{x, x.grid ? lower(weight, grid_for(weight, x.dtype)) : lower_operand(weight, false)};
  const bool is_centered = node.get(Norm::kCentered);
  if (!is_centered && node.optional(Norm::kBias)) unsupported("the HTP has no RMS norm with a bias");
  if (is_centered) {
    const Value bias = given_or(Norm::kBias, 0);
    inputs.push_back(x.grid && bias.node().is_static ? lower(bias, grid_for(bias, x.dtype))
                                                     : bias_of(bias, x, {}));
  }
  return b_.emit(is_centered ? "LayerNormalization" : "RMSNormalization", inputs, rows, wanted,
                 {{"epsilon", static_cast<float>(node.get(Norm::kEpsilon))}});
}

Tensor Lowering::lower_pool(const Node& node, const MaybeGrid& wanted) {
  if (!node.has(Pool::kSize)) unsupported("the HTP has no pooling with windows of uneven size");
  const Ints shape = sizes_of(node.outputs[0].shape);
  if (shape.size() > 4 || std::ranges::max(node.get(Pool::kDilation)) > 1)
    unsupported("the HTP has no pooling with dilation, or over three axes");
  const auto in_two = [](const Ints& given, int64_t otherwise) {
    return Ints(2 - given.size(), otherwise) + given;
  };
  const Ints out = shape.before(2) + in_two(shape.from(2), 1);
  const Ints size = in_two(node.get(Pool::kSize), 1);
  const Ints stride = in_two(node.get(Pool::kStride), 1);
  const Ints before = in_two(node.get(Pool::kPadBefore), 0);
  Ints after = in_two(node.get(Pool::kPadAfter), 0);
  Tensor x = lower(node.inputs[0]);
  x = b_.reshape(x, x.shape.before(2) + in_two(x.shape.from(2), 1));
  for (const int64_t axis : {0, 1}) {
    // What `ceil_mode` adds is padding too.
    const int64_t needed = (out[2 + axis] - 1) * stride[axis] + size[axis] - before[axis] - x.shape[2 + axis];
    after[axis] = std::max(after[axis], needed);
  }
  onnx::Attributes attributes{{"kernel_shape", size}, {"strides", stride}, {"pads", before + after}};
  if (node.kind() != "mean") return b_.move("MaxPool", {x}, out, attributes);
  attributes["count_include_pad"] = int64_t{1};
  return b_.emit("AveragePool", {x}, {DType::kFloat32, to_shape(out)}, wanted, attributes);
}

Tensor Lowering::lower_resize(const Node& node) {
  const Ints shape = sizes_of(node.outputs[0].shape);
  const bool is_nearest = node.get(Resizing::kMode).starts_with("nearest");
  const char* linear_mode = node.get(Resizing::kAlignCorners) ? "align_corners" : "half_pixel";
  return b_.move("Resize", {lower(node.inputs[0]), {}, {}, b_.list(shape)}, shape,
                 {{"mode", is_nearest ? "nearest" : "linear"},
                  {"coordinate_transformation_mode", is_nearest ? "asymmetric" : linear_mode},
                  {"nearest_mode", "floor"}});
}

}  // namespace rushlight::qnn

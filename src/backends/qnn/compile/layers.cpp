#include "backends/qnn/compile/lowering.h"

#include "compiler/evaluate.h"

namespace rushlight::qnn {

using namespace ir;  // NOLINT(google-build-using-namespace)

namespace {

constexpr int64_t kMostScaleSteps = 15;
/// The HTP may split a larger window by channels, and in floats it then adds the bias once for each part.
constexpr int64_t kLargestWholeReach = 1 << 16;

/// Constant integers with no zero point, and scales of the same rank.
struct Quantized {
  Value integers;
  Value scales;
  int64_t largest;
};

std::optional<Quantized> as_quantized(Value weight) {
  const Node& node = weight.node();
  if (node.is(kDequantize)) {
    const DType dtype = node.inputs[0].dtype();
    const bool is_symmetric =
        literal_of(node.inputs[steps::Conversion::kZeroPoint]) == 0 ||
        compiler::holds_everywhere(equal(node.inputs[steps::Conversion::kZeroPoint], 0));
    if (!is_symmetric || (dtype != DType::kInt8 && dtype != DType::kInt16)) return std::nullopt;
    return Quantized{
        node.inputs[0],
        node.inputs[1].rank() == 0 ? reshape(node.inputs[1], Shape(weight.rank(), 1)) : node.inputs[1],
        std::max(-node.get(steps::WithLevels::kLow) - 1, node.get(steps::WithLevels::kHigh))};
  }
  std::optional<Quantized> inner = node.is(kPermute) ? as_quantized(node.inputs[0]) : std::nullopt;
  if (!inner) return std::nullopt;
  return Quantized{permute(inner->integers, node.get(kPermutation)),
                   permute(inner->scales, node.get(kPermutation)), inner->largest};
}

/// How many inputs one window spans, with its gaps.
int64_t reach_of(const Node& convolution) {
  const Ints weight = sizes_of(convolution.inputs[1].shape());
  int64_t count = weight[convolution.is(kConv) ? 1 : 0];
  for (int64_t axis = 2; axis < weight.size(); ++axis)
    count *= (weight[axis] - 1) * convolution.get(steps::Windowed::kDilation)[axis - 2] + 1;
  return count;
}

Ints both_ends(const Node& node) {
  return node.get(steps::Windowed::kPadBefore) + node.get(steps::Windowed::kPadAfter);
}

}  // namespace

struct Lowering::Weights {
  Tensor tensor;
  /// One, or the largest of each output channel. It is null for floats.
  Value scales;
  bool has_blocks = false;
};

/// Their first axis is the outputs, unless `x` is a matrix.
Lowering::Weights Lowering::weights_of(Value weight, const Tensor& x) {
  const std::optional<Quantized> found =
      x.grid && weight.node().is_static ? as_quantized(weight) : std::nullopt;
  if (!found) {
    Tensor tensor = x.grid ? lower(weight) : b_.convert(lower(weight), {});
    if (x.grid && !tensor.grid) unsupported("its input is quantized, and its weights are not");
    return {tensor, tensor.grid ? convert(Value(tensor.grid->affine.scale), DType::kFloat32) : Value()};
  }
  const Ints shape = sizes_of(weight.shape());
  const Ints counts = sizes_of(found->scales.shape());
  Ints axes = range(0, counts.size());
  std::erase_if(axes, [&](int64_t axis) { return counts[axis] == 1; });
  const auto blocked = std::ranges::find_if(axes, [&](int64_t axis) { return counts[axis] != shape[axis]; });
  const bool has_blocks = blocked != axes.end();
  if (has_blocks ? product(weight.shape().from(2)) != 1 : axes.size() > 1)
    unsupported("the HTP has weights in blocks only for products and 1 x 1 convolutions");
  const Value largest = has_blocks ? reduce("max", found->scales, {*blocked}, true) : found->scales;
  if (only_checks_) return {{"", DType::kFloat32, shape}, flatten(largest), has_blocks};

  const bool is_narrow = found->largest < 8 && (has_blocks || !axes.empty() || weight.rank() == 2);
  const int32_t type = is_narrow ? onnx::kInt4 : onnx::type_of(found->integers.dtype());
  const Bytes integers = compiler::evaluate(found->integers);
  const std::string stored =
      b_.constant(type, found->integers.dtype(), shape, is_narrow ? compiler::as_nibbles(integers) : integers)
          .name;
  const auto floats = [this](Value values, const Ints& sizes) {
    return b_.constant(onnx::type_of(DType::kFloat32), DType::kFloat32, sizes, compiler::evaluate(values))
        .name;
  };
  const Ints scale_shape = has_blocks ? counts : axes.empty() ? Ints() : Ints{counts[axes[0]]};
  std::string scales = floats(found->scales, scale_shape);
  onnx::Attributes attributes{{"axis", has_blocks ? *blocked : axes.empty() ? 0 : axes[0]}};
  if (has_blocks) {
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
  const std::string zeros(is_narrow ? (count + 1) / 2 : count * size_of(found->integers.dtype()), '\0');
  const std::string name = b_.add(
      "DequantizeLinear",
      {stored, scales, b_.constant(type, found->integers.dtype(), scale_shape, Bytes::holding(zeros)).name},
      attributes)[0];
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
      b_.constant(onnx::type_of(DType::kFloat32), DType::kFloat32, scale_shape, compiler::evaluate(scales))
          .name,
      b_.constant(onnx::type_of(DType::kInt32), DType::kInt32, scale_shape,
                  Bytes::holding(List<int32_t>(scales.count().constant())))
          .name};
  return {b_.add("DequantizeLinear", inputs, {{"axis", int64_t{0}}})[0], DType::kFloat32,
          sizes_of(bias.shape())};
}

Tensor Lowering::lower_convolution(const Node& node, const MaybeGrid& wanted) {
  const Tensor given = lower(node.inputs[0]);
  const Tensor x = wanted ? given : b_.convert(given, {});
  const Weights weights = weights_of(node.inputs[1], x);
  onnx::Attributes attributes{{"strides", node.get(steps::Windowed::kStride)},
                              {"dilations", node.get(steps::Windowed::kDilation)},
                              {"group", node.get(steps::Conv::kGroups)},
                              {"kernel_shape", weights.tensor.shape.from(2)},
                              {"pads", both_ends(node)}};
  if (node.is(kConvTranspose)) {
    if (std::ranges::min(node.get(steps::Windowed::kPadBefore)) < 0)
      unsupported("the HTP has no transposed convolution that pads its result in front");
    attributes["pads"] = both_ends(node).map([](int64_t amount) { return std::max<int64_t>(amount, 0); });
    attributes["output_padding"] = node.get(steps::Windowed::kPadAfter).map([](int64_t amount) {
      return std::max<int64_t>(-amount, 0);
    });
  } else if (std::ranges::min(both_ends(node)) < 0) {
    unsupported("the HTP has no negative padding");
  }
  List<Tensor> inputs{x, weights.tensor};
  const Value bias = node.optional(steps::Layer::kBias);
  const bool adds_bias_apart = bias && !x.grid && reach_of(node) > kLargestWholeReach;
  if (bias && !adds_bias_apart) inputs.push_back(bias_of(bias, x, weights.scales));
  const Tensor sums =
      b_.emit(node.is(kConv) ? "Conv" : "ConvTranspose", inputs, node.outputs[0], wanted, attributes);
  // An addition would be folded in again.
  return adds_bias_apart ? b_.emit("Sub", {sums, lower(along(-bias, 1, x.shape.size()))}, node.outputs[0], {})
                         : sums;
}

Tensor Lowering::lower_product(const Node& node, const MaybeGrid& wanted) {
  const Shape& shape = node.outputs[0].shape;
  const Value right = node.inputs[1];
  if (right.rank() > 2 || !right.node().is_static) {
    if (node.optional(steps::Layer::kBias)) unsupported("its weights are not constant, and it has a bias");
    const Size batch = product(right.shape().before(-2));
    const Shape result{batch, floor_div(product(shape.before(-1)), batch), shape[-1]};
    const auto side = [&](Value x, const Shape& sizes) {
      return b_.reshape(wanted ? lower(x) : b_.convert(lower(x), {}), sizes_of(sizes));
    };
    const List<Tensor> inputs{side(node.inputs[0], result.with(-1, right.size(-2))),
                              side(right, Shape{batch} + right.shape().from(-2))};
    return b_.reshape(b_.emit("MatMul", inputs, {DType::kFloat32, result}, wanted), sizes_of(shape));
  }
  const Type result{DType::kFloat32, {product(shape.before(-1)), shape[-1]}};
  const Tensor given = lower(node.inputs[0]);
  const Tensor x =
      b_.reshape(wanted ? given : b_.convert(given, {}), sizes_of(result.shape.with(1, right.size(0))));
  const Weights weights = weights_of(right, x);
  const Value bias = node.optional(steps::Layer::kBias);
  if (!bias) return b_.reshape(b_.emit("MatMul", {x, weights.tensor}, result, wanted), sizes_of(shape));
  if (!weights.has_blocks)
    return b_.reshape(b_.emit("Gemm", {x, weights.tensor, bias_of(bias, x, weights.scales)}, result, wanted),
                      sizes_of(shape));
  // Only a product without a bias takes blocks. Its range is the result's, widened by the bias.
  const auto [least, greatest] = range_of(bias);
  const Tensor sums =
      b_.emit("MatMul", {x, weights.tensor}, result,
              Grid::covering(wanted->least() - greatest, wanted->greatest() - least, wanted->dtype));
  return b_.reshape(
      b_.emit("Add", {sums, lower(bias, Grid::covering(least, greatest, wanted->dtype))}, result, wanted),
      sizes_of(shape));
}

Tensor Lowering::lower_norm(const Node& node, const MaybeGrid& wanted) {
  const Shape& shape = node.outputs[0].shape;
  const Type rows{DType::kFloat32, {1, product(shape.before(-1)), shape[-1]}};
  const Tensor given = lower(node.inputs[0]);
  const Tensor x = b_.reshape(wanted ? given : b_.convert(given, {}), sizes_of(rows.shape));
  const Value weight = node.optional(steps::Norm::kWeight) ? node.inputs[steps::Norm::kWeight]
                                                           : full({shape[-1]}, 1, DType::kFloat32);
  if (x.grid && !weight.node().is_static) unsupported("its weight is not constant");
  const MaybeGrid grid =
      x.grid ? std::optional(Grid::covering(range_of(weight).first, range_of(weight).second, x.dtype))
             : std::nullopt;
  List<Tensor> inputs{x, grid ? lower(weight, grid) : b_.convert(lower(weight), {})};
  const bool is_centered = node.get(steps::Norm::kCentered);
  if (!is_centered && node.optional(steps::Norm::kBias)) unsupported("the HTP has no RMS norm with a bias");
  if (is_centered) {
    const Value bias = node.optional(steps::Norm::kBias) ? node.inputs[steps::Norm::kBias]
                                                         : full({shape[-1]}, 0, DType::kFloat32);
    inputs.push_back(grid && bias.node().is_static
                         ? lower(bias, Grid::covering(range_of(bias).first, range_of(bias).second, x.dtype))
                         : bias_of(bias, x, {}));
  }
  const Tensor result = b_.emit(is_centered ? "LayerNormalization" : "RMSNormalization", inputs, rows, wanted,
                                {{"epsilon", static_cast<float>(node.get(steps::Norm::kEpsilon))}});
  return b_.reshape(result, sizes_of(shape));
}

Tensor Lowering::lower_pool(const Node& node, const MaybeGrid& wanted) {
  if (!node.has(steps::Pool::kSize)) unsupported("the HTP has no pooling with windows of uneven size");
  const Ints shape = sizes_of(node.outputs[0].shape);
  if (shape.size() > 4 || std::ranges::max(node.get(steps::Windowed::kDilation)) > 1)
    unsupported("the HTP has no pooling with dilation, or over three axes");
  const auto in_two = [](const Ints& given, int64_t otherwise) {
    return Ints(2 - given.size(), otherwise) + given;
  };
  const Ints out = shape.before(2) + in_two(shape.from(2), 1);
  const Ints size = in_two(node.get(steps::Pool::kSize), 1);
  const Ints stride = in_two(node.get(steps::Windowed::kStride), 1);
  const Ints before = in_two(node.get(steps::Windowed::kPadBefore), 0);
  Ints after = in_two(node.get(steps::Windowed::kPadAfter), 0);
  Tensor x = lower(node.inputs[0]);
  x = b_.reshape(x, x.shape.before(2) + in_two(x.shape.from(2), 1));
  const bool is_mean = node.kind() == "mean";

  for (const int64_t axis : {0, 1}) {
    // What `ceil_mode` adds is padding too.
    const int64_t needed = (out[2 + axis] - 1) * stride[axis] + size[axis] - before[axis] - x.shape[2 + axis];

    after[axis] = std::max(after[axis], needed);
  }
  onnx::Attributes attributes{{"kernel_shape", size}, {"strides", stride}, {"pads", before + after}};
  if (!is_mean) return b_.reshape(b_.move("MaxPool", {x}, out, attributes), shape);
  attributes["count_include_pad"] = int64_t{1};
  return b_.reshape(b_.emit("AveragePool", {x}, {DType::kFloat32, to_shape(out)}, wanted, attributes), shape);
}

Tensor Lowering::lower_resize(const Node& node) {
  const Ints shape = sizes_of(node.outputs[0].shape);
  const bool is_nearest = node.get(Resizing::kMode).starts_with("nearest");
  const std::string origin = is_nearest                          ? "asymmetric"
                             : node.get(Resizing::kAlignCorners) ? "align_corners"
                                                                 : "half_pixel";
  return b_.move("Resize", {lower(node.inputs[0]), {}, {}, b_.list(shape)}, shape,
                 {{"mode", is_nearest ? "nearest" : "linear"},
                  {"coordinate_transformation_mode", origin},
                  {"nearest_mode", "floor"}});
}

}  // namespace rushlight::qnn

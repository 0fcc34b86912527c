// What torchao leaves in the programs that it has quantized.

#include "import/aten/common.h"

namespace rushlight::import::aten {
namespace {

using Bound = std::optional<int64_t>;

Levels levels_of(DType dtype, Bound low, Bound high) {
  if (category_of(dtype) != Category::kInteger) unsupported("there is no quantizing to {}", name_of(dtype));
  return {dtype, low.value_or(least_of(dtype)), high.value_or(greatest_of(dtype))};
}

/// The operator's name says which way. `counts` is how many scales there are along each axis.
Value either_way(Value x, Value scale, Value zero_point, const Shape& counts, Bound low, Bound high,
                 const Call& call) {
  scale = reshape(scale, counts);
  if (!zero_point || zero_point.count() == 0) zero_point = 0;
  // A symmetric choice gives its whole zero points in the scales' type.
  if (zero_point.node().is(kConvert) && is_float(zero_point.dtype()))
    zero_point = zero_point.node().inputs[0];
  return call.name.find("dequantize") != std::string_view::npos
             ? dequantize(x, scale, zero_point, levels_of(x.dtype(), low, high))
             : quantize(x, scale, zero_point, levels_of(call.dtype, low, high));
}

Shape block_counts(Value x, const Shape& block) {
  return all_axes(x).map(
      [&](int64_t axis) { return block[axis] == x.size(axis) ? 1 : floor_div(x.size(axis), block[axis]); });
}

Values choose_for_blocks(Value x, std::string_view mapping, const Shape& block, Bound low, Bound high,
                         std::optional<double> epsilon, const Call& call) {
  if (mapping != "SYMMETRIC" && mapping != "ASYMMETRIC") unsupported("there is no mapping '{}'", mapping);
  if (!low || !high) unsupported("it needs quant_min and quant_max");
  const Shape counts = block_counts(x, block);
  const Ints which = all_axes(x).map([](int64_t axis) { return 2 * axis; });
  const Value blocks =
      permute(split_into_blocks(x, counts), which + which.map([](int64_t axis) { return axis + 1; }));
  return choose_scale(flatten(blocks, x.rank()), {DType::kInt32, *low, *high}, mapping == "SYMMETRIC",
                      epsilon.value_or(std::numeric_limits<float>::min()))
      .map([&](Value chosen) { return reshape(chosen, call.shape()); });
}

/// Each row has its own scales, and may hold two or four weights to a byte.
Value quantized_embedding(Value table, Value scales, Value zero_points, Value indices, const Call& call) {
  Value rows = take(table, 0, flatten(indices));
  if (call.name.ends_with("4bit")) {
    rows = convert(flatten(stack({binary("shift_right", rows, 4), rows & 15}, -1), 1), DType::kInt8) - 8;
  } else if (call.name.ends_with("2bit")) {
    const Values quarters =
        Ints{0, 2, 4, 6}.map([&](int64_t shift) { return binary("shift_right", rows, shift) & 3; });
    rows = convert(flatten(stack(quarters, -1), 1), DType::kInt8) - 2;
  }
  const auto of_rows = [&](Value x) {
    return unsqueeze(take(x.rank() == 1 ? unsqueeze(x, 1) : x, 0, flatten(indices)), 2);
  };
  const Size blocks = scales.rank() == 1 ? 1 : scales.size(1);
  Value numbers = reshape(to_float(rows), {rows.size(0), blocks, floor_div(rows.size(1), blocks)});
  if (zero_points) numbers = numbers - of_rows(zero_points);
  return reshape(numbers * of_rows(scales), indices.shape() + Shape{rows.size(1)});
}

}  // namespace

void define_quantization(Table& t) {
  t.math(
      "quantized_decomposed.quantize_per_token|quantized_decomposed.dequantize_per_token(self, scales, "
      "zero_points, quant_min, quant_max; output_dtype)",
      [](Value x, Value scales, Value zero_points, Bound low, Bound high, const Call& call) {
        // They are whole numbers, even where their type is a float.
        return either_way(x, scales, to_index(zero_points), x.shape().with(-1, 1), low, high, call);
      });
  t.math("quantized_decomposed.choose_qparams_per_token_asymmetric(self)",
         [](Value x) { return choose_scale(x, {}, false, std::numeric_limits<float>::epsilon()); });
  t.math(
      "quantized_decomposed.embedding_byte|quantized_decomposed.embedding_4bit|"
      "quantized_decomposed.embedding_2bit"
      "(weight, weight_scales, weight_zero_points, indices; weight_quant_min, weight_quant_max)",
      quantized_embedding);
  t.math(
      "quantized_decomposed.mixed_linear|quantized_decomposed.mixed_mm(self, weight, weight_scales, "
      "weight_zero_points)",
      [](Value x, Value weight, Value scales, Value zero_points, const Call& call) {
        const Value numbers = quantized_embedding(weight, scales, zero_points, iota(weight.size(0)), call);
        return matmul(x, call.name.ends_with("mm") ? numbers : transpose(numbers));
      });
  t.math(
      "quantized_decomposed.add(a, a_scale, a_zero_point, b, b_scale, b_zero_point, out_scale, "
      "out_zero_point, out_quant_min, out_quant_max; a_quant_min, a_quant_max, b_quant_min, b_quant_max)",
      [](Value a, Value a_scale, Value a_zero, Value b, Value b_scale, Value b_zero, Value scale,
         Value zero_point, Bound low, Bound high) {
        const Levels all = Levels::all_of(a.dtype());
        return quantize(dequantize(a, a_scale, a_zero, all) + dequantize(b, b_scale, b_zero, all), scale,
                        zero_point, levels_of(a.dtype(), low, high));
      });
  t.math(
      "quantized_decomposed.quantize_per_tensor|quantized_decomposed.dequantize_per_tensor(self, scale, "
      "zero_point, quant_min, quant_max; out_dtype)",
      [](Value x, Value scale, Value zero_point, Bound low, Bound high, const Call& call) {
        return either_way(x, scale, zero_point, {}, low, high, call);
      });
  t.math(
      "quantized_decomposed.quantize_per_channel|quantized_decomposed.dequantize_per_channel(self, scales, "
      "zero_points, axis, quant_min, quant_max; out_dtype)",
      [](Value x, Value scales, Value zero_points, int64_t axis, Bound low, Bound high, const Call& call) {
        return either_way(x, scales, zero_points, Shape(x.rank(), 1).with(axis, x.size(axis)), low, high,
                          call);
      });
  t.math(
      "torchao.quantize_affine|torchao.dequantize_affine(self, block_size, scale, zero_point, "
      "quant_min=None, quant_max=None; input_dtype, output_dtype)",
      [](Value x, const Shape& block, Value scale, Value zero_point, Bound low, Bound high,
         const Call& call) {
        return either_way(x, scale, zero_point, block_counts(x, block), low, high, call);
      });
  t.math("quantized_decomposed.choose_qparams(self, quant_min, quant_max, eps)",
         [](Value x, int64_t low, int64_t high, double epsilon) {
           return choose_scale(flatten(x), {DType::kInt32, low, high}, false, epsilon);
         });
  t.math(
      "torchao.choose_qparams_affine(self, mapping_type, block_size, quant_min=None, quant_max=None, "
      "eps=None; target_dtype, scale_dtype, zero_point_dtype, keepdim)",
      choose_for_blocks);
}

}  // namespace rushlight::import::aten

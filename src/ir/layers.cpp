#include "ir/ops.h"

namespace rushlight::ir {
namespace {

/// The common type of the values, widened to one that kernels compute in.
DType kernel_type(std::string_view layer, const Values& values) {
  const DType dtype = promote(values);
  if (dtype == DType::kComplex64) unsupported("there is no {} for complex numbers", layer);
  return compute_type(dtype);
}

Value optional_as(Value x, const Type& type) {
  return x ? with_shape(convert(x, type.dtype), type.shape) : x;
}

Size extent(const Window& window, int64_t axis, const Size& size) {
  return (size - 1) * window.dilation[axis] + 1;
}

int64_t spatial_axes(std::string_view layer, Value x) {
  if (x.rank() < 3 || x.rank() > 5) unsupported("there is no {} over {} axes", layer, x.rank() - 2);
  return x.rank() - 2;
}

Values emit_pool(Value x, const Shape& sizes, const Pooling& pooling, Attributes attributes) {
  const Type type{kernel_type("pooling", {x}), x.shape().before(2) + sizes};
  attributes = attributes + Attributes({{steps::WithKind::kKind, pooling.kind},
                                        {steps::Pool::kCountPadding, pooling.count_padding},
                                        {steps::Pool::kDivisor, pooling.divisor}});
  const List<Type> types =
      pooling.with_indices ? List<Type>{type, {DType::kInt64, type.shape}} : List<Type>{type};
  return add_node(kPool, {convert(x, type.dtype)}, types, attributes).results();
}

}  // namespace

Value matmul(Value a, Value b) {
  if (b.rank() == 1) return pick(matmul(a, unsqueeze(b, 1)), -1, 0);
  if (a.rank() == 1) return pick(matmul(unsqueeze(a, 0), b), -2, 0);
  if (is_complex(a) || is_complex(b)) {
    return complex(matmul(real_part(a), real_part(b)) - matmul(imaginary_part(a), imaginary_part(b)),
                   matmul(real_part(a), imaginary_part(b)) + matmul(imaginary_part(a), real_part(b)));
  }
  const DType dtype = kernel_type("matmul", {a, b});
  const Shape batch = broadcast_shapes(a.shape().before(-2), b.shape().before(-2));
  const Shape matrix = b.shape().from(-2);
  b = convert(b, dtype);
  b = product(b.shape().before(-2)) == 1 ? reshape(b, matrix) : expand(b, batch + matrix);
  a = expand(with_shape(convert(a, dtype), a.shape().with(-1, matrix[0])),
             batch + Shape{a.size(-2), matrix[0]});
  return emit(kMatmul, {a, b}, {dtype, a.shape().with(-1, matrix[1])});
}

Value linear(Value x, Value weight, Value bias) {
  if (x.rank() == 1 && weight.rank() == 2) return pick(linear(unsqueeze(x, 0), weight, bias), 0, 0);
  const Value y = matmul(x, weight.rank() == 2 ? transpose(weight) : weight);
  return bias ? y + bias : y;
}

Window Window::of(const Node& node) {
  return {node.sizes(steps::Windowed::kStride), node.sizes(steps::Windowed::kDilation),
          node.sizes(steps::Windowed::kPadBefore), node.sizes(steps::Windowed::kPadAfter)};
}

Attributes Window::attributes() const {
  return {{steps::Windowed::kStride, stride},
          {steps::Windowed::kDilation, dilation},
          {steps::Windowed::kPadBefore, before},
          {steps::Windowed::kPadAfter, after}};
}

Value conv(Value x, Value weight, Value bias, const Window& window, const Size& groups) {
  const DType dtype = kernel_type("convolution", {x, weight});
  Shape shape{x.size(0), weight.size(0)};
  for (int64_t axis = 0; axis < spatial_axes("convolution", x); ++axis) {
    const Size padded = x.size(2 + axis) + window.before[axis] + window.after[axis];
    const Size slack = padded - extent(window, axis, weight.size(2 + axis));
    require(less_equal(0, slack), "the input is smaller than the convolution's kernel");
    shape.push_back(floor_div(slack, window.stride[axis]) + 1);
  }
  Attributes attributes = window.attributes();
  attributes.set({steps::Conv::kGroups, groups});
  x = with_shape(convert(x, dtype), x.shape().with(1, weight.size(1) * groups));
  return emit(kConv, {x, convert(weight, dtype), optional_as(bias, {dtype, {shape[1]}})}, {dtype, shape},
              attributes);
}

bool is_depthwise(const Node& node) {
  const Size groups = node.size(steps::Conv::kGroups);
  return groups != 1 && groups == node.inputs[0].size(1) && groups == node.outputs[0].shape[1];
}

Value conv_transpose(Value x, Value weight, Value bias, const Window& window, const Size& groups) {
  const DType dtype = kernel_type("convolution", {x, weight});
  Shape shape{x.size(0), weight.size(1) * groups};
  for (int64_t axis = 0; axis < spatial_axes("convolution", x); ++axis) {
    const Size whole =
        (x.size(2 + axis) - 1) * window.stride[axis] + extent(window, axis, weight.size(2 + axis));
    shape.push_back(whole - window.before[axis] - window.after[axis]);
  }
  Attributes attributes = window.attributes();
  attributes.set({steps::Conv::kGroups, groups});
  return emit(kConvTranspose,
              {convert(x, dtype), convert(weight, dtype), optional_as(bias, {dtype, {shape[1]}})},
              {dtype, shape}, attributes);
}

Values pool(Value x, const Shape& size, const Window& window, const Pooling& pooling) {
  Shape sizes;
  for (int64_t axis = 0; axis < spatial_axes("pooling", x); ++axis) {
    const Size reach = x.size(2 + axis) + window.before[axis];
    const Size slack = reach + window.after[axis] - extent(window, axis, size[axis]);
    const Size& stride = window.stride[axis];
    // Rounding up never adds a window that starts beyond the input.
    sizes.push_back(pooling.ceil_mode ? min(ceil_div(slack, stride) + 1, ceil_div(reach, stride))
                                      : floor_div(slack, stride) + 1);
    require(less(0, sizes.back()), "the input is smaller than the pooling window");
  }
  Attributes attributes = window.attributes();
  attributes.set({steps::Pool::kSize, size});
  return emit_pool(x, sizes, pooling, attributes);
}

Values adaptive_pool(Value x, const Shape& out_sizes, const Pooling& pooling) {
  const int64_t axes = spatial_axes("pooling", x);
  if (pooling.kind == "mean" && out_sizes == Shape(axes, 1)) return {mean(x, range(2, x.rank()), true)};
  Shape size;
  for (int64_t axis = 0; axis < axes; ++axis) {
    const Size& in = x.size(2 + axis);
    if (out_sizes[axis].low() <= 0 || floor_mod(in, out_sizes[axis]) != 0)
      return emit_pool(x, out_sizes, pooling, {});
    size.push_back(floor_div(in, out_sizes[axis]));
  }
  return pool(x, size, {size, Shape(axes, 1), Shape(axes, 0), Shape(axes, 0)}, pooling);
}

Value norm(Value x, Value weight, Value bias, double epsilon, bool centered) {
  const Type row{kernel_type("norm", {to_float(x)}), {x.size(-1)}};
  return emit(kNorm, {convert(x, row.dtype), optional_as(weight, row), optional_as(bias, row)},
              {row.dtype, x.shape()}, {{steps::Norm::kEpsilon, epsilon}, {steps::Norm::kCentered, centered}});
}

Value softmax(Value x, int64_t axis, bool logarithm) {
  if (x.rank() == 0) return reshape(softmax(flatten(x), 0, logarithm), {});
  const Value rows = move_axis(convert(x, kernel_type("softmax", {to_float(x)})), axis, -1);
  return move_axis(emit(kSoftmax, {rows}, rows.type(), {{steps::Softmax::kLog, logarithm}}), -1, axis);
}

Value attention(Value query, Value key, Value value, Value mask, double scale, bool causal) {
  const DType dtype = kernel_type("attention", {to_float(query), key, value});
  Shape batch;
  for (const Value x : {query, key, value, mask}) {
    if (x) batch = broadcast_shapes(batch, x.shape().before(-2));
  }
  const auto as = [&](Value x, const Size& rows, const Size& columns) {
    return x ? expand(convert(x, dtype), batch + Shape{rows, columns}) : x;
  };
  const Size& queries = query.size(-2);
  const Size& keys = key.size(-2);
  const Values inputs{as(query, queries, query.size(-1)), as(key, keys, query.size(-1)),
                      as(value, keys, value.size(-1)), as(mask, queries, keys)};
  return emit(kAttention, inputs, {dtype, batch + Shape{queries, value.size(-1)}},
              {{steps::Attention::kScale, scale}, {steps::Attention::kCausal, causal}});
}

}  // namespace rushlight::ir

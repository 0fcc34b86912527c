#include "backends/executorch/compile/calls.h"

namespace rushlight::executorch {
namespace {

using enum steps::Layer::Input;
using steps::Pool;

Value call_matmul(const Node& node) {
  const Value b = node.inputs[kWeight];
  const Value bias = node.optional(kBias);
  const Type& type = node.outputs[0];
  if (b.rank() > 2) {
    const Value a = flatten(node.inputs[kX], 0, -3);
    const Type batch{type.dtype, a.shape().with(-1, b.size(-1))};
    const Value y = reshape(call("bmm.out", {a, flatten(b, 0, -3)}, {batch})[0], type.shape);
    return bias ? y + bias : y;
  }
  const Value a = flatten(node.inputs[kX], 0, -2);
  const List<Type> rows{{type.dtype, {a.size(0), b.size(1)}}};
  return reshape((bias ? call("addmm.out", {bias, a, b, 1, 1}, rows) : call("mm.out", {a, b}, rows))[0],
                 type.shape);
}

/// Its kernels write nothing if there is nothing to add up.
Values lower_matmul(const Node& node) {
  const Size& depth = node.inputs[kWeight].size(-2);
  if (depth.low() > 0) return {call_matmul(node)};
  const Value bias = node.optional(kBias);
  const Value start = full(node.outputs[0].shape, bias ? bias : 0, node.outputs[0].dtype);
  return {depth == 0 ? start : where(Value(depth) > 0, call_matmul(node), start)};
}

Values call_convolution(const Node& node, Value x, const Shape& padding, const Shape& output_padding) {
  if (x.rank() > 4) lacks("convolution over three axes");
  const Window window = Window::of(node);
  return call("convolution.out",
              {x, node.inputs[kWeight], node.optional(kBias), window.stride, padding, window.dilation,
               node.is(kConvTranspose), output_padding, node.size(steps::Conv::kGroups)},
              node);
}

Values lower_conv(const Node& node) {
  const Window window = Window::of(node);
  const Shape none(window.before.size(), 0);
  if (window.before == window.after) return call_convolution(node, node.inputs[0], window.before, none);
  const Value padded = pad(node.inputs[0], Shape{0, 0} + window.before, Shape{0, 0} + window.after, 0);
  return call_convolution(node, padded, none, none);
}

Values lower_conv_transpose(const Node& node) {
  const Window window = Window::of(node);
  Shape extra;
  for (int64_t axis = 0; axis < window.before.size(); ++axis) {
    extra.push_back(window.before[axis] - window.after[axis]);
    if (extra[axis].low() < 0 || extra[axis].high() >= window.stride[axis].low()) return {};
  }
  return call_convolution(node, node.inputs[0], window.before, extra);
}

/// Whether `ceil_mode` was set, which the node shows only by the sizes of its result.
bool rounds_up(const Node& node) {
  const Window window = Window::of(node);
  return std::ranges::any_of(range(0, window.before.size()), [&](int64_t axis) {
    const Size reach = node.inputs[0].size(2 + axis) + window.before[axis] + window.after[axis];
    const Size extent = (node.sizes(Pool::kSize)[axis] - 1) * window.dilation[axis] + 1;
    return node.outputs[0].shape[2 + axis] != floor_div(reach - extent, window.stride[axis]) + 1;
  });
}

Values lower_pool(const Node& node) {
  const int64_t rank = node.inputs[0].rank();
  const bool is_mean = node.kind() == "mean";
  const Window window = Window::of(node);
  if (rank > 4) lacks("pooling over three axes");
  if (!is_mean && !node.has(Pool::kSize)) lacks("adaptive max pooling");
  if (window.before != window.after) lacks("pooling with uneven padding");
  // One axis is an image of one row.
  const auto of_image = [&](const Shape& sizes, int64_t rows) { return Shape(4 - rank, rows) + sizes; };
  const auto as_image = [&](const Shape& shape) { return shape.before(2) + of_image(shape.from(2), 1); };
  const Value x = reshape(node.inputs[0], as_image(node.inputs[0].shape()));
  const Type type{x.dtype(), as_image(node.outputs[0].shape)};
  const List<Operand> common{x, of_image(node.sizes(Pool::kSize), 1), of_image(window.stride, 1),
                             of_image(window.before, 0)};
  const auto call_pool = [&] {
    if (!node.has(Pool::kSize)) return call("_adaptive_avg_pool2d.out", {x, type.shape.from(2)}, {type});
    if (!is_mean)
      return call("max_pool2d_with_indices.out",
                  common + List<Operand>{of_image(window.dilation, 1), rounds_up(node)},
                  {type, Type{DType::kInt64, type.shape}});
    const Operand divisor = node.get(Pool::kDivisor) != 0 ? Operand(node.get(Pool::kDivisor)) : Value();
    return call("avg_pool2d.out",
                common + List<Operand>{rounds_up(node), node.get(Pool::kCountPadding), divisor}, {type});
  };
  const Values results = call_pool().before(node.outputs.size());
  return results.map([&](Value y) { return reshape(y, node.outputs[0].shape); });
}

Values lower_norm(const Node& node) {
  if (!node.get(steps::Norm::kCentered)) return {decompose_norm(node)};
  const Value x = node.inputs[0];
  const Type statistic{x.dtype(), x.shape().with(-1, 1)};
  return call("native_layer_norm.out",
              {x, Shape{x.size(-1)}, node.optional(steps::Norm::kWeight), node.optional(steps::Norm::kBias),
               node.get(steps::Norm::kEpsilon)},
              {x.type(), statistic, statistic})
      .before(1);
}

Values lower_softmax(const Node& node) {
  return call(node.get(steps::Softmax::kLog) ? "_log_softmax.out" : "_softmax.out",
              {node.inputs[0], node.inputs[0].rank() - 1, false}, node);
}

/// Under a mask a query may see no key, and the softmax would give NaN.
Values lower_attention(const Node& node) {
  if (node.optional(steps::Attention::kMask)) return {decompose_attention(node)};
  const Value scores = matmul(node.inputs[0], transpose(node.inputs[1])) * node.get(steps::Attention::kScale);
  const Value mask = full_mask(node);
  return {matmul(softmax(mask ? scores + mask : scores, -1), node.inputs[steps::Attention::kValue])};
}

Values lower_resize(const Node& node) {
  const Value x = node.inputs[0];
  const List<double>& factors = node.get(Resizing::kFactors);
  if (node.get(Resizing::kMode) != "linear" || node.get(Resizing::kAntialias) || x.rank() != 4 ||
      factors != List<double>{0, 0})
    return {};
  return call("upsample_bilinear2d.vec_out",
              {x, node.outputs[0].shape.from(2), node.get(Resizing::kAlignCorners), Value()}, node);
}

}  // namespace

List<Lowering> layer_lowerings() {
  return {{&kMatmul, lower_matmul}, {&kConv, lower_conv},          {&kConvTranspose, lower_conv_transpose},
          {&kPool, lower_pool},     {&kNorm, lower_norm},          {&kSoftmax, lower_softmax},
          {&kResize, lower_resize}, {&kAttention, lower_attention}};
}

}  // namespace rushlight::executorch

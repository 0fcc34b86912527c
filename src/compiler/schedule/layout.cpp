#include "compiler/schedule/layout.h"

#include "backends/cpu/integer/integer.h"
#include "backends/cpu/language/language.h"
#include "compiler/passes/passes.h"
#include "ir/ops.h"
#include "ir/strides.h"

namespace rushlight::compiler {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

Ints with_innermost(Ints order, int64_t axis) {
  std::erase(order, axis);
  return order + Ints{axis};
}

bool is_convolution(const Node& node) { return node.is(kConv) || node.is(kIntegerConv); }
bool is_layer(const Node& node) {
  return is_convolution(node) || node.is(kMatmul) || node.is(kIntegerMatmul) || node.is(kBlockMatmul);
}

/// About how many distinct elements the view has.
double extent(const View& view) {
  double count = 1;
  for (int64_t axis = 0; axis < view.shape.size(); ++axis)
    count *= view.strides[axis] != 0 ? static_cast<double>(view.shape[axis].example()) : 1;
  return count;
}

std::optional<View> reinterpreted(View view, const Type& type) {
  const int from = size_of(view.dtype);
  const int to = size_of(type.dtype);
  if (to > from && view.strides[-1] != 1) return std::nullopt;
  Shape steps = view.strides.before(type.shape.size()) + Shape{view.offset};
  for (int64_t i = 0; i < steps.size(); ++i) {
    const bool is_followed = i + 1 == steps.size() || view.shape[i] != 1;
    if (is_followed && floor_mod(steps[i] * from, to) != 0) return std::nullopt;
    steps[i] = floor_div(steps[i] * from, to);
  }
  return View{view.buffer, type.dtype, type.shape, steps.before(-1) + Shape(to < from ? 1 : 0, 1), steps[-1]};
}

}  // namespace

bool Need::is_met_by(const View& view) const {
  if (kind == Kind::kAny || order.empty()) return true;
  if (kind == Kind::kUnitStride) return view.shape[order[-1]] == 1 || view.strides[order[-1]] == 1;
  return same_strides(view.shape, view.strides, dense_strides(view.shape, order));
}

Ints result_order(const Node& node, const List<View>& inputs) {
  const int64_t rank = node.outputs[0].shape.size();
  const Layout layout = node.primitive->layout;
  Ints order = range(0, rank);
  if (layout == Layout::kChannelsLast) return with_innermost(order, 1);
  if (node.is(kCacheWrite) || node.is(kCachedAttention)) return order;
  double largest = 0;
  for (const View& input : inputs) {
    if (layout == Layout::kRowMajor || input.shape.size() != rank || extent(input) <= largest) continue;
    largest = extent(input);
    order = order_of(input.shape, input.strides);
  }
  return layout == Layout::kRows ? with_innermost(order, rank - 1) : order;
}

Need need_of(const Node& node, int64_t input, const Ints& result_order) {
  using Kind = Need::Kind;
  const Ints row_major = all_axes(node.inputs[input]);
  // Their vectors of positions may repeat one number.
  if ((node.is(kCacheWrite) || node.is(kCachedAttention)) && row_major.size() == 1)
    return {Kind::kAny, row_major};
  if (node.is(kInvertedResidual)) {
    if (input == 7) return {Kind::kDense, result_order};
    return {input == 0 ? Kind::kAny : Kind::kDense, input == 3 ? with_innermost(row_major, 0) : row_major};
  }
  if (is_layer(node)) {
    // A convolution gathers its input itself, and a matmul its second operand.
    if (input == 0) return {is_convolution(node) ? Kind::kAny : Kind::kUnitStride, result_order};
    if (input == 1)
      return {is_convolution(node) || node.is(kBlockMatmul) ? Kind::kDense : Kind::kAny,
              is_depthwise(node) ? with_innermost(row_major, 0) : row_major};
    return {input < 6 ? Kind::kDense : Kind::kAny, input == 3 ? result_order : row_major};
  }
  switch (node.primitive->layout) {
    case Layout::kChannelsLast:
      return input == 0 ? Need{Kind::kUnitStride, result_order} : Need{Kind::kDense, row_major};
    case Layout::kRows: return {Kind::kUnitStride, row_major};
    case Layout::kRowMajor: return {Kind::kDense, row_major};
    default: return {Kind::kAny, row_major.size() == result_order.size() ? result_order : row_major};
  }
}

bool updates_first_input(const Node& node) {
  return node.is(kUpdate) || node.is(kScatter) || node.is(kCacheWrite);
}

bool may_overwrite(const Node& node, int64_t input) {
  if (is_layer(node)) return input == 3 && !is_depthwise(node);
  if (node.is(kLookUp)) return input == 0;
  return updates_first_input(node) ? input == 0 : node.primitive->layout == Layout::kElementwise;
}

bool may_write_slice(const Node& node, int64_t axis) {
  if (is_convolution(node) || node.is(kInvertedResidual) || node.is(kPool)) return axis == 1;
  if (node.is(kConcat)) return axis == node.integer("axis");
  return node.is(kUnary) || node.is(kBinary) || node.is(kFusedElementwise);
}

View sliced(View view, const Shape& starts, const Shape& shape, const Shape& steps) {
  for (int64_t axis = 0; axis < shape.size(); ++axis) {
    view.offset = view.offset + starts[axis] * view.strides[axis];
    view.strides[axis] = view.strides[axis] * steps[axis];
  }
  view.shape = shape;
  return view;
}

std::optional<View> apply_view(const Node& node, const View& input) {
  const Shape& shape = node.outputs[0].shape;
  if (node.is(kSlice)) return sliced(input, node.sizes("start"), shape, node.sizes("step"));
  if (node.is(kBitcast)) return reinterpreted(input, node.outputs[0]);
  View view{input.buffer, input.dtype, shape, Shape(shape.size(), 0), input.offset};
  if (node.is(kPermute)) {
    view.strides = node.integers("order").map([&](int64_t axis) { return input.strides[axis]; });
  } else if (node.is(kExpand)) {
    for (int64_t axis = -input.shape.size(); axis < 0; ++axis) {
      if (input.shape[axis] != 1) view.strides[axis] = input.strides[axis];
    }
  } else if (node.is(kStrided)) {
    view.strides = node.sizes("strides").map([&](const Size& stride) { return stride * input.strides[0]; });
    view.offset = input.offset + node.sizes("offset")[0] * input.strides[0];
  } else if (const std::optional<Shape> strides = reshaped_strides(input.shape, input.strides, shape)) {
    view.strides = *strides;
  } else {
    return std::nullopt;
  }
  return view;
}

}  // namespace rushlight::compiler

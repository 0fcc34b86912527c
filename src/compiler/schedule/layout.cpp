#include "compiler/schedule/layout.h"

#include "ir/ops.h"
#include "ir/strides.h"

namespace rushlight::compiler {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

Ints with_innermost(Ints order, int64_t axis) {
  std::erase(order, axis);
  return order + Ints{axis};
}

Tensor example_of(const Type& type) {
  return Tensor::contiguous(nullptr, type.dtype,
                            type.shape.map([](const Size& size) { return size.example(); }));
}

/// What the node's step says of this input. `concat` and `update` become copies, which read any layout.
steps::Operand operand_of(const Node& node, int64_t input) {
  const steps::Definition* step = node.primitive->step;
  if (step == nullptr) return {.flags = node.is(kUpdate) && input == 0 ? steps::kUpdated : uint8_t{0}};
  steps::Operand operand = step->input(input);
  if (step->adapt != nullptr) step->adapt(example_shapes(node), input, operand);
  // Panels may be computed in each run, where storing them would bloat the file.
  if (input == steps::Layer::kWeight && node.has(steps::Layer::kPanelWidth))
    operand.need = steps::Need::kRowMajor;
  return operand;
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
  Shape spaced = view.shape;
  const Ints outer = order.before(-1).filter([&](int64_t axis) { return view.shape[axis] != 1; });
  if (kind == Kind::kEvenRows && !outer.empty()) spaced[order[-1]] = view.strides[outer[-1]];
  return same_strides(view.shape, view.strides, dense_strides(spaced, order));
}

steps::Shapes example_shapes(const Node& node) {
  steps::Shapes shapes{.result = example_of(node.outputs[0])};
  for (int64_t i = 0; i < node.inputs.size(); ++i) {
    if (node.inputs[i]) shapes.inputs.at(i) = example_of(node.inputs[i].type());
  }
  return shapes;
}

Ints result_order(const Node& node, const List<View>& inputs) {
  const int64_t rank = node.outputs[0].shape.size();
  const steps::Order wanted = node.primitive->order();
  Ints order = range(0, rank);
  if (wanted == steps::Order::kRowMajor) return order;
  if (wanted == steps::Order::kChannelsLast) return with_innermost(order, 1);
  double largest = 0;
  for (const View& input : inputs) {
    if (input.shape.size() != rank || extent(input) <= largest) continue;
    largest = extent(input);
    order = order_of(input.shape, input.strides);
  }
  return wanted == steps::Order::kRows ? with_innermost(order, rank - 1) : order;
}

Need need_of(const Node& node, int64_t input, const Ints& result_order) {
  using Kind = Need::Kind;
  const Ints row_major = all_axes(node.inputs[input]);
  switch (operand_of(node, input).need) {
    case steps::Need::kRows: return {Kind::kUnitStride, row_major};
    case steps::Need::kChannels: return {Kind::kUnitStride, with_innermost(row_major, 1)};
    case steps::Need::kRowMajor: return {Kind::kDense, row_major};
    case steps::Need::kLikeResult: return {Kind::kDense, result_order};
    case steps::Need::kLikeResultWithGaps: return {Kind::kEvenRows, result_order};
    case steps::Need::kFirstAxisLast: return {Kind::kDense, with_innermost(row_major, 0)};
    default: return {Kind::kAny, row_major.size() == result_order.size() ? result_order : row_major};
  }
}

Ints wanted_order(const Node& node, int64_t input, const Ints& own) {
  const Value x = node.inputs[input];
  if (node.is(kYield)) return all_axes(x);
  if (!node.blocks.empty() || node.outputs.empty() || node.is(kExpand)) return {};
  const Shape& shape = node.outputs[0].shape;
  if (node.primitive->role == Role::kView) {
    if (own.empty() || node.is(kSlice)) return own;
    if (node.is(kPermute)) return node.get(kPermutation).take(own);
    const std::optional<Shape> strides =
        node.is(kReshape) ? reshaped_strides(shape, dense_strides(shape, own), x.shape()) : std::nullopt;
    return strides ? order_of(x.shape(), *strides) : Ints();
  }
  const Ints order = node.primitive->order() == steps::Order::kLikeInputs ? own : result_order(node, {});
  const Need need = need_of(node, input, order);
  return need.kind != Need::Kind::kAny || order.size() == x.rank() ? need.order : Ints();
}

bool takes_wanted_order(const Node& node) {
  if (node.is(kConcat)) return true;
  return (node.is(kGather) || node.is(kResample)) && !node.inputs[0].node().is_static &&
         product(node.outputs[0].shape).example() >= 2 * node.inputs[0].count().example();
}

bool updates(const Node& node, int64_t input) { return operand_of(node, input).is(steps::kUpdated); }

bool may_overwrite(const Node& node, int64_t input) { return operand_of(node, input).is(steps::kInPlace); }

bool may_write_slice(const Node& node, int64_t axis, const Ints& order) {
  const steps::Definition* step = node.primitive->step;
  if (step == nullptr)
    return node.primitive->role == Role::kView || (node.is(kConcat) && axis == node.axis());
  // A slice along the outermost axis has no gaps, so any step of ours can fill it.
  const Shape outer =
      node.outputs[0].shape.take(order.before(std::ranges::find(order, axis) - order.begin()));
  if (product(outer) == 1 && !node.is(kDelegate) && !node.is(kCustom)) return true;
  return step->slices == steps::Slices::kAny || (step->slices == steps::Slices::kChannels && axis == 1);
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
  if (node.is(kSlice)) return sliced(input, node.sizes(Slicing::kStart), shape, node.sizes(Slicing::kStep));
  if (node.is(kBitcast)) return reinterpreted(input, node.outputs[0]);
  View view{input.buffer, input.dtype, shape, Shape(shape.size(), 0), input.offset};
  if (node.is(kPermute)) {
    view.strides = node.get(kPermutation).map([&](int64_t axis) { return input.strides[axis]; });
  } else if (node.is(kExpand)) {
    for (int64_t axis = -input.shape.size(); axis < 0; ++axis) {
      if (input.shape[axis] != 1) view.strides[axis] = input.strides[axis];
    }
  } else if (node.is(kStrided)) {
    view.strides =
        node.sizes(Strided::kStrides).map([&](const Size& stride) { return stride * input.strides[0]; });
    view.offset = input.offset + node.size(Strided::kOffset) * input.strides[0];
  } else if (const std::optional<Shape> strides = reshaped_strides(input.shape, input.strides, shape)) {
    view.strides = *strides;
  } else {
    return std::nullopt;
  }
  return view;
}

}  // namespace rushlight::compiler

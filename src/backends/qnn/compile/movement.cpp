#include "backends/qnn/compile/lowering.h"

#include "backends/qnn/compile/prepare.h"

namespace rushlight::qnn {

using namespace ir;  // NOLINT(google-build-using-namespace)

bool Lowering::is_movement(const Node& node) {
  return List<const Primitive*>{&kIdentity, &kReshape, &kPermute, &kSlice,     &kExpand, &kConcat,
                                &kPad,      &kSelect,  &kTake,    &kTakeAlong, &kPutRows}
      .contains(node.primitive);
}

Tensor Lowering::lower_movement(const Node& node, const MaybeGrid& wanted) {
  if (node.outputs[0].dtype == DType::kInt64) unsupported("the HTP has no int64");
  if (node.is(kConcat) || node.is(kSelect) || node.is(kPutRows)) return lower_join(node, wanted);
  const Ints shape = sizes_of(node.outputs[0].shape);
  // Where a call before it runs as one with it, that gets the grid.
  Tensor x = lower(node.inputs[0], node.inputs[0].node().is(kDequantize) ? std::nullopt : wanted);
  if (node.is(kIdentity) || node.is(kReshape)) return b_.reshape(x, shape);
  if (node.is(kPermute)) return b_.reshape(lower_permute(node, x), shape);
  if (node.is(kSlice)) return lower_slice(node, x);
  if (node.is(kExpand)) {
    x = b_.reshape(x, Ints(shape.size() - x.shape.size(), 1) + x.shape);
    return b_.move(
        "Tile",
        {x, b_.list(range(0, shape.size()).map([&](int64_t axis) { return shape[axis] / x.shape[axis]; }))},
        shape);
  }
  if (!node.is(kPad))
    return b_.move(node.is(kTake) ? "Gather" : "GatherElements", {x, lower(node.inputs[1])}, shape,
                   {{"axis", node.axis()}});
  const std::optional<double> filler =
      node.inputs[1].node().is_static
          ? std::optional(range_of(node.inputs[1]).first + range_of(node.inputs[1]).second)
          : std::nullopt;
  if (!filler || !is_float(node.outputs[0].dtype)) unsupported("the HTP pads only floats, with a constant");
  const Ints before = node.get(kPaddingBefore);
  const Ints after =
      range(0, shape.size()).map([&](int64_t axis) { return shape[axis] - x.shape[axis] - before[axis]; });
  if (wanted) x = b_.convert(x, wanted);
  return b_.move("Pad", {x, b_.list(before + after), b_.scalar(static_cast<float>(*filler))}, shape);
}

/// Axes of size 1 go, and those that stay side by side become one.
Tensor Lowering::lower_permute(const Node& node, const Tensor& x) {
  Ints order = node.get(kPermutation);
  Ints sizes = node.inputs[0].shape().map([](const Size& size) { return size.constant(); });
  for (int64_t i = order.size() - 1; i >= 0 && order.size() > 1; --i) {
    const int64_t axis = order[i];
    if (sizes[axis] != 1 && (i == 0 || order[i - 1] != axis - 1)) continue;
    if (axis > 0) sizes[axis - 1] *= sizes[axis];
    sizes = sizes.without(axis);
    order = order.without(i).map([&](int64_t other) { return other > axis ? other - 1 : other; });
  }
  if (std::ranges::is_sorted(order)) return x;
  if (order.size() > kMostRank) unsupported("the HTP cannot reorder more than {} axes", kMostRank);
  return b_.move("Transpose", {b_.reshape(x, sizes)}, order.map([&](int64_t axis) { return sizes[axis]; }),
                 {{"perm", order}});
}

Tensor Lowering::lower_slice(const Node& node, const Tensor& x) {
  const Ints shape = sizes_of(node.outputs[0].shape);
  const Ints starts = node.get(Slicing::kStart);
  const Ints axes = range(0, starts.size());
  const Ints steps =
      axes.map([&](int64_t axis) { return shape[axis] == 1 ? 1 : node.get(Slicing::kStep)[axis]; });
  if (steps.contains(0)) unsupported("the HTP has no slice with a step of 0");
  Tensor result = x;
  const Ints lengths = axes.map([&](int64_t axis) { return (shape[axis] - 1) * std::abs(steps[axis]) + 1; });
  if (shape != x.shape) {
    const Ints firsts = axes.map(
        [&](int64_t axis) { return steps[axis] > 0 ? starts[axis] : starts[axis] - lengths[axis] + 1; });
    result = b_.move(
        "Slice",
        {x, b_.list(firsts), b_.list(axes.map([&](int64_t axis) { return firsts[axis] + lengths[axis]; })),
         b_.list(axes), b_.list(steps.map([](int64_t step) { return std::abs(step); }))},
        shape);
  }
  for (const int64_t axis : axes) {
    if (steps[axis] < 0)
      result = b_.move("Gather",
                       {result, b_.constant(convert(iota(shape[axis], shape[axis] - 1, -1), DType::kInt32))},
                       shape, {{"axis", axis}});
  }
  return result;
}

Tensor Lowering::lower_join(const Node& node, const MaybeGrid& wanted) {
  const Type& type = node.outputs[0];
  const auto part = [&](Value x) { return wanted ? lower(x, wanted) : b_.convert(lower(x), {}); };
  if (node.is(kConcat))
    return b_.emit("Concat", node.inputs.map(part), type, wanted, {{"axis", node.axis()}});
  if (type.dtype != DType::kFloat32)
    unsupported("the HTP has no {} for {}", node.primitive->name, name_of(type.dtype));
  if (node.is(kPutRows)) {
    const Tensor rows = lower(node.inputs[1]);
    return b_.emit(
        "ScatterND",
        {part(node.inputs[0]),
         b_.emit("Cast", {b_.reshape(rows, {rows.shape[0], 1})}, {DType::kInt64, {rows.shape[0], 1}}, {},
                 {{"to", int64_t{onnx::type_of(DType::kInt64)}}}),
         part(node.inputs[steps::Select::kB])},
        type, wanted);
  }
  List<Tensor> inputs = List<Tensor>{lower(unexpanded(node.inputs[0]))} +
                        node.inputs.from(1).map([&](Value x) { return part(before_broadcast(x)); });
  Shape shape;
  for (const Tensor& x : inputs) shape = broadcast_shapes(shape, to_shape(x.shape));
  if (sizes_of(shape) != sizes_of(type.shape)) inputs[1] = part(node.inputs[1]);
  return b_.emit("Where", inputs, type, wanted);
}

Tensor Lowering::lower_top(const Node& node) {
  const Ints shape = sizes_of(node.outputs[0].shape);
  const Shape rows{product(node.outputs[0].shape.before(-1)), shape[-1]};
  Tensor x = lower(node.inputs[0]);
  x = b_.reshape(x, {rows[0].constant(), x.shape[-1]});
  std::string positions;
  if (shape[-1] == 1) {
    positions = b_.add(node.get(steps::Sort::kDescending) ? "ArgMax" : "ArgMin", {b_.read(x)},
                       {{"axis", int64_t{1}}})[0];
  } else {
    const List<std::string> both = b_.add("TopK", {b_.read(x), b_.list({shape[-1]}).name}, {}, 2);
    positions = both[1];
  }
  const Tensor narrow = b_.emit("Cast", {{positions, DType::kInt64, sizes_of(rows)}}, {DType::kInt32, rows},
                                {}, {{"to", int64_t{onnx::type_of(DType::kInt32)}}});
  return b_.reshape(narrow, shape);
}

}  // namespace rushlight::qnn

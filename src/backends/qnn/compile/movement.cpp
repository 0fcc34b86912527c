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
  // If the producer is fused with this node, the producer quantizes to the wanted grid.
  Tensor x = lower(node.inputs[0], node.inputs[0].node().is(kDequantize) ? std::nullopt : wanted);
  if (node.is(kIdentity) || node.is(kReshape)) return x;
  if (node.is(kPermute)) return lower_permute(node, x);
  if (node.is(kSlice)) return lower_slice(node, x);
  if (node.is(kExpand)) {
    x = b_.reshape(x, Ints(shape.size() - x.shape.size(), 1) + x.shape);
    const Ints repeats =
        range(0, shape.size()).map([&](int64_t axis) { return shape[axis] / x.shape[axis]; });
    return b_.move("Tile", {x, b_.list(repeats)}, shape);
  }
  if (!node.is(kPad))
    return b_.move(node.is(kTake) ? "Gather" : "GatherElements", {x, lower(node.inputs[1])}, shape,
                   {{"axis", node.axis()}});
  const Value filler = node.inputs[1];
  if (!filler.node().is_static || !is_float(node.outputs[0].dtype))
    unsupported("the HTP pads only floats, with a constant");
  // One end of the range is 0, and the other is the number.
  const auto [least, greatest] = range_of(filler);
  const Ints before = node.get(kPaddingBefore);
  const Ints after =
      range(0, shape.size()).map([&](int64_t axis) { return shape[axis] - x.shape[axis] - before[axis]; });
  if (wanted) x = b_.convert(x, wanted);
  return b_.move("Pad", {x, b_.list(before + after), b_.scalar(least + greatest)}, shape);
}

/// Drops the axes of size 1, and merges those that stay side by side.
Tensor Lowering::lower_permute(const Node& node, const Tensor& x) {
  Ints order = node.get(kPermutation);
  Ints sizes = to_ints(node.inputs[0].shape());
  for (int64_t i = order.size() - 1; i >= 0 && order.size() > 1; --i) {
    const int64_t axis = order[i];
    if (sizes[axis] != 1 && (i == 0 || order[i - 1] != axis - 1)) continue;
    if (axis > 0) sizes[axis - 1] *= sizes[axis];
    sizes = sizes.without(axis);
    order = order.without(i).map([&](int64_t other) { return other > axis ? other - 1 : other; });
  }
  if (std::ranges::is_sorted(order)) return x;
  if (order.size() > kMostRank) unsupported("the HTP cannot reorder more than {} axes", kMostRank);
  return b_.move("Transpose", {b_.reshape(x, sizes)}, sizes.take(order), {{"perm", order}});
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
    const Ints ends = axes.map([&](int64_t axis) { return firsts[axis] + lengths[axis]; });
    const Ints strides = steps.map([](int64_t step) { return std::abs(step); });
    result = b_.move("Slice", {x, b_.list(firsts), b_.list(ends), b_.list(axes), b_.list(strides)}, shape);
  }
  for (const int64_t axis : axes) {
    if (steps[axis] > 0) continue;
    const Tensor backwards = b_.constant(convert(iota(shape[axis], shape[axis] - 1, -1), DType::kInt32));
    result = b_.move("Gather", {result, backwards}, shape, {{"axis", axis}});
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
    using enum steps::Scatter::Input;
    const Tensor rows = lower(node.inputs[kIndex]);
    const Tensor base = part(node.inputs[kBase]);
    const Tensor index = b_.cast(b_.reshape(rows, {rows.shape[0], 1}), DType::kInt64);
    return b_.emit("ScatterND", {base, index, part(node.inputs[kValues])}, type, wanted);
  }
  List<Tensor> inputs = List<Tensor>{lower(unexpanded(node.inputs[0]))} +
                        node.inputs.from(1).map([&](Value x) { return part(before_broadcast(x)); });
  Shape shape;
  for (const Tensor& x : inputs) shape = broadcast_shapes(shape, to_shape(x.shape));
  if (sizes_of(shape) != sizes_of(type.shape)) inputs[1] = part(node.inputs[1]);
  return b_.emit("Where", inputs, type, wanted);
}

Tensor Lowering::lower_top_k(const Node& node) {
  const Shape& shape = node.outputs[0].shape;
  const int64_t rows = product(shape.before(-1)).constant();
  const int64_t count = shape[-1].constant();
  const Tensor x = lower(node.inputs[0]);
  const std::string floats = b_.read(b_.reshape(x, {rows, node.inputs[0].size(-1).constant()}));
  const char* extreme = node.get(steps::Sort::kDescending) ? "ArgMax" : "ArgMin";
  const std::string positions = count == 1 ? b_.add(extreme, {floats}, {{"axis", int64_t{1}}})[0]
                                           : b_.add("TopK", {floats, b_.list({count}).name}, {}, 2)[1];
  return b_.cast({positions, DType::kInt64, {rows, count}}, DType::kInt32);
}

}  // namespace rushlight::qnn

// What moves, picks or combines elements along an axis.

#include "backends/executorch/compile/calls.h"

namespace rushlight::executorch {
namespace {

/// The same elements as a slice, with a positive step.
struct Ascending {
  Size start;
  Size end;
  Size step;
  bool is_reversed;

  Ascending(const Node& node, int64_t axis, const Size& length)
      : start(node.sizes(Slicing::kStart)[axis]),
        step(node.sizes(Slicing::kStep)[axis]),
        is_reversed(step.high() < 0) {
    if (is_reversed) {
      start = start + max(length - 1, 0) * step;
      step = -step;
    }
    end = start + length * step;
  }

  bool covers(const Size& size) const { return start == 0 && step == 1 && end == size; }
};

Value reversed(Value x, int64_t axis) { return call("flip.out", {x, Ints{axis}}, {x.type()})[0]; }

Values lower_slice(const Node& node) {
  Value x = node.inputs[0];
  for (const int64_t axis : all_axes(x)) {
    const Size& length = node.outputs[0].shape[axis];
    const Ascending part(node, axis, length);
    if (!part.covers(x.size(axis))) {
      x = call("slice_copy.Tensor_out", {x, axis, part.start, part.end, part.step},
               {Type{x.dtype(), x.shape().with(axis, length)}})[0];
    }
    if (part.is_reversed) x = reversed(x, axis);
  }
  return {x};
}

Value updated(const Node& node, Value base, Value values, int64_t axis) {
  if (axis == base.rank()) return values;
  const Ascending part(node, axis, values.size(axis));
  if (part.is_reversed) values = reversed(values, axis);
  values = updated(node, slice(base, axis, part.start, values.size(axis), part.step), values, axis + 1);
  if (part.covers(base.size(axis))) return values;
  return call("slice_scatter.out", {base, values, axis, part.start, part.end, part.step}, {base.type()})[0];
}

Values lower_update(const Node& node) { return {updated(node, node.inputs[0], node.inputs[1], 0)}; }
Values lower_concat(const Node& node) { return call("cat.out", {node.inputs, node.axis()}, node); }

Values lower_strided(const Node& node) {
  return call(
      "as_strided_copy.out",
      {node.inputs[0], node.outputs[0].shape, node.sizes(Strided::kStrides), node.size(Strided::kOffset)},
      node);
}

Values lower_permute(const Node& node) {
  const Value x = node.inputs[0];
  const Ints moved = node.get(kPermutation).filter([&](int64_t axis) { return x.size(axis) != 1; });
  if (std::ranges::is_sorted(moved)) return {reshape(x, node.outputs[0].shape)};
  return call("permute_copy.out", {x, node.sizes(kPermutation)}, node);
}

Values lower_pad(const Node& node) {
  const Value x = node.inputs[0];
  const std::optional<double> number = literal_of(node.inputs[1]);
  if (!number || (*number != 0 && !is_float(x.dtype()))) return {};
  Shape amounts;
  for (const int64_t axis : all_axes(x)) {
    const Size& before = node.sizes(kPaddingBefore)[axis];
    amounts = Shape{before, node.outputs[0].shape[axis] - x.size(axis) - before} + amounts;
  }
  return call("constant_pad_nd.out", {x, amounts, *number}, node);
}

/// One more element, of zero, along each of the axes that is empty.
Value never_empty(Value x, const Ints& axes) {
  Shape more(x.rank(), 0);
  for (const int64_t axis : axes) more[axis] = max(1 - x.size(axis), 0);
  return pad(x, Shape(x.rank(), 0), more, 0);
}

/// Its `sum` works in float32, but its `cumsum` in the tensor's own type.
Value exact_sum(Value x, const Ints& axes) {
  x = never_empty(x, axes);
  for (const int64_t axis : axes) x = slice(cumulate("add", x, axis), axis, x.size(axis) - 1, 1);
  return x;
}

Values lower_reduce(const Node& node) {
  const std::string& kind = node.kind();
  Value x = node.inputs[0];
  const Ints axes =
      all_axes(x).filter([&](int64_t axis) { return x.size(axis) != node.outputs[0].shape[axis]; });
  if (kind == "sum" && x.dtype() == DType::kBool) return call("any.dims_out", {x, axes, true}, node);
  if (kind == "max" || kind == "min") {
    // These end the process if they get an empty tensor.
    x = never_empty(x, all_axes(x));
    Type type = x.type();
    for (const int64_t axis : axes) type.shape[axis] = 1;
    return {slice(call("a" + kind + ".out", {x, axes, true}, {type})[0], Shape(x.rank(), 0),
                  node.outputs[0].shape, Shape(x.rank(), 1))};
  }
  if (kind != "prod" && (!is_float(x.dtype()) || x.dtype() == DType::kFloat64)) {
    const Size count = product(x.shape().take(axes));
    return {kind == "sum" ? exact_sum(x, axes) : exact_sum(x, axes) / Value(count)};
  }
  const auto dtype = static_cast<int64_t>(x.dtype());
  if (kind != "prod")
    return call(kind == "sum" ? "sum.IntList_out" : "mean.out", {x, axes, true, dtype}, node);
  for (const int64_t axis : axes)
    x = call("prod.int_out", {x, axis, true, dtype}, {Type{x.dtype(), x.shape().with(axis, 1)}})[0];
  return {x};
}

Values lower_cumulate(const Node& node) {
  const Value x = node.inputs[0];
  if (node.kind() != "add") lacks("a running '" + node.kind() + "'");
  return call("cumsum.out", {x, x.rank() - 1, static_cast<int64_t>(x.dtype())}, node);
}

Values lower_wrap_index(const Node& node) {
  const Value index = node.inputs[0];
  const Size size = node.size(steps::WrapIndex::kSize);
  const Value wrapped =
      node.get(steps::WrapIndex::kOnlyCheck) ? index : where(index < 0, index + size, index);
  const Value is_outside = (wrapped < 0) | (wrapped >= size);
  require(1 - read(sum(is_outside, all_axes(index)), 0, 1), "an index is out of range");
  return {wrapped};
}

Values lower_gather(const Node& node) {
  const Value x = node.inputs[0];
  const int64_t axis = node.axis();
  const Value index = unexpanded(node.inputs[steps::Gather::kIndex]);
  const Shape& shape = node.outputs[0].shape;
  if (index.shape() == Shape(x.rank(), 1).with(axis, shape[axis]) &&
      shape == x.shape().with(axis, shape[axis]))
    return call("index_select.out", {x, axis, flatten(index)}, node);
  return call("gather.out", {x, axis, node.inputs[steps::Gather::kIndex], false}, node);
}

Values lower_scatter(const Node& node) {
  const std::string& kind = node.kind();
  if (!kind.empty() && kind != "add") lacks("scattering with '" + kind + "'");
  using enum steps::Scatter::Input;
  return call(kind.empty() ? "scatter.src_out" : "scatter_add.out",
              {node.inputs[kBase], node.axis(), node.inputs[kIndex], node.inputs[kValues]}, node);
}

Values lower_resample(const Node& node) {
  const int64_t axis = node.axis();
  const Value taps = take(node.inputs[0], axis, node.inputs[steps::Resample::kIndex]);
  const Value weights = node.inputs[steps::Resample::kWeights];
  return {sum(taps * reshape(weights, weights.shape() + Shape(taps.rank() - axis - 2, 1)), {axis + 1})};
}

Values lower_sort(const Node& node) {
  const Value given = node.inputs[0];
  const Value x = given.dtype() == DType::kBool ? convert(given, DType::kUint8) : given;
  const Type& type = node.outputs[0];
  const bool descending = node.get(steps::Sort::kDescending);
  if (type.shape[-1] == 1 && node.get(steps::Sort::kNanFirst))
    return call(descending ? "argmax.out" : "argmin.out", {x, x.rank() - 1, true}, node);
  if (!node.get(steps::Sort::kMethod).starts_with("top")) lacks("sorting");
  return call("topk.values",
              {x, type.shape[-1], x.rank() - 1, descending, node.get(steps::Sort::kMethod) == "top"},
              {Type{x.dtype(), type.shape}, type})
      .from(1);
}

Values lower_search(const Node& node) {
  const Value sorted = node.inputs[steps::Search::kSorted];
  const Value values = node.inputs[steps::Search::kValues];
  if (sorted.rank() != 1) lacks("searching several rows");
  return call("bucketize.Tensor_out", {values, sorted, false, node.get(steps::Search::kRight)}, node);
}

}  // namespace

List<Lowering> indexing_lowerings() {
  return {{&kSlice, lower_slice},     {&kUpdate, lower_update},     {&kPermute, lower_permute},
          {&kStrided, lower_strided}, {&kConcat, lower_concat},     {&kPad, lower_pad},
          {&kReduce, lower_reduce},   {&kCumulate, lower_cumulate}, {&kWrapIndex, lower_wrap_index},
          {&kGather, lower_gather},   {&kScatter, lower_scatter},   {&kResample, lower_resample},
          {&kSort, lower_sort},       {&kSearch, lower_search}};
}

}  // namespace rushlight::executorch

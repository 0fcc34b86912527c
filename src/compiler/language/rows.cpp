#include "compiler/language/rows.h"

#include "ir/ops.h"

namespace rushlight::compiler {

using namespace ir;  // NOLINT(google-build-using-namespace)

namespace {

bool is_any_of(const Node& node, const List<const Primitive*>& primitives) {
  return primitives.contains(node.primitive);
}

bool has_constant_attributes(const Node& node) {
  return std::ranges::none_of(node.attributes.by_name,
                              [](const auto& entry) { return varies(entry.second.integers); });
}

}  // namespace

int64_t row_axis(const Shape& shape, const Size& rows) {
  const Ints axes = range(0, shape.size()).filter([&](int64_t axis) { return !shape[axis].is_constant(); });
  if (axes.size() != 1) return -1;
  return shape[axes[0]] == rows * shape[axes[0]].terms()[0].coefficient ? axes[0] : -1;
}

bool keeps_rows_apart(const Node& node, const Size& rows) {
  if (node.outputs.size() != 1 || node.inputs.empty() || !has_constant_attributes(node)) return false;
  const Shape& shape = node.outputs[0].shape;
  const int64_t axis = row_axis(shape, rows);
  // Numbering the rows tells them where they stand.
  const auto counts_rows = [](Value x) { return x && x.node().is(kIota) && !x.node().is_static; };
  if (axis < 0 || std::ranges::any_of(node.inputs, counts_rows)) return false;
  const Shape& first = node.inputs[0].shape();
  const int64_t before = row_axis(first, rows);
  if (node.is(kReshape)) return before >= 0 && product(first.before(before)) == product(shape.before(axis));
  if (node.is(kSlice))
    return first[axis] == shape[axis] && node.sizes(Slicing::kStart)[axis] == 0 &&
           node.sizes(Slicing::kStep)[axis] == 1;
  if (node.is(kPad)) return first[axis] == shape[axis] && node.sizes(kPaddingBefore)[axis] == 0;
  if (node.is(kUpdate))
    return node.inputs[1].size(axis) == shape[axis] && node.sizes(Slicing::kStart)[axis] == 0;
  if (node.is(kConcat)) return node.axis() != axis;
  // The rows look things up in one table, or else each row of the index addresses its own.
  if (node.is(kGather) && node.axis() == axis) return !varies(first);
  if (node.is(kGather) || node.is(kScatter))
    return node.axis() != axis && first[axis] == node.inputs[1].size(axis);
  if (node.is(kConv)) return axis == 0 && node.inputs[steps::Layer::kWeight].node().is_static;
  if (is_any_of(node, {&kNorm, &kSoftmax, &kSort, &kCumulate, &kMatmul, &kBlockMatmul}))
    return first[-1].is_constant();
  return node.primitive->is_elementwise() ||
         is_any_of(node, {&kIdentity, &kPermute, &kExpand, &kBitcast, &kConvert, &kReduce, &kRope,
                          &kWrapIndex, &kBlockRows, &kExperts});
}

Value unreshaped(Value x) {
  while (x.node().is(kReshape) || x.node().is(kIdentity)) x = x.node().inputs[0];
  return x;
}

Value before_last_row(Value x, const Size& rows) {
  x = unreshaped(x);
  const int64_t axis = x.node().is(kSlice) ? row_axis(x.node().inputs[0].shape(), rows) : -1;
  return axis >= 0 && x.size(axis) == 1 && start_along(axis, x) == rows - 1 &&
                 x.node().inputs[0].size(axis) == rows
             ? x.node().inputs[0]
             : Value();
}

Value input_of(Graph& method, int64_t index) {
  for (Node& node : method.body.nodes) {
    if (node.is(kInput) && node.get(Source::kIndex) == index) return {node, 0};
  }
  const Cursor cursor(method, method.body, method.body.nodes.begin(), nullptr);
  return emit(kInput, {}, method.input_types[index], {{Source::kIndex, index}});
}

}  // namespace rushlight::compiler

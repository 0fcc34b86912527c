#include "backends/tosa/compile/lowering.h"

#include "compiler/evaluate.h"

namespace rushlight::tosa {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

/// TOSA's `SLICE` has no step. So an axis with one is reshaped to [length, step], and column 0 is picked.
Value without_step(const Node& node) {
  const Shape& steps = node.sizes(Slicing::kStep);
  const Shape& shape = node.outputs[0].shape;
  const int64_t axis =
      std::ranges::find_if(steps, [](const Size& step) { return std::abs(step.constant()) != 1; }) -
      steps.begin();
  if (axis == steps.size()) return {};
  const int64_t step = std::abs(steps[axis].constant());
  if (step == 0) unsupported("TOSA has no slice with a step of 0");
  const Value run =
      slice(node.inputs[0], node.sizes(Slicing::kStart), shape.with(axis, (shape[axis] - 1) * step + 1),
            steps.with(axis, steps[axis].constant() / step));
  if (shape[axis] == 1) return run;
  return pick(reshape(fit(run, axis, shape[axis] * step), shape.replacing(axis, {shape[axis], step})),
              axis + 1, 0);
}

}  // namespace

Value Lowering::simpler(const Node& node) const {
  if (node.is(kIdentity)) return node.inputs[0];
  if (node.is(kSlice)) return without_step(node);
  if (node.is(kGather)) return compiler::as_slices(node);
  if (node.is(kUpdate) && node.sizes(Slicing::kStep) != Shape(node.inputs[0].rank(), 1))
    unsupported("TOSA cannot write to a slice with a step");
  if (node.is(kUpdate)) return compiler::as_concatenation(node);
  if (node.is(kResample)) return compiler::as_weighted_sum(node);
  if (node.is(kStrided)) return compiler::as_gather(node);
  const bool decomposes = (node.is(kConvTranspose) && !is_plain_transpose(node, b_.specification)) ||
                          (node.is(kResize) && !Resize::of(node, b_.specification));
  return decomposes ? node.primitive->decompose(node)[0] : Value();
}

bool Lowering::is_movement(const Node& node) {
  if (node.is(kPool) || node.is(kReduce)) return node.kind() == "max" || node.kind() == "min";
  if (node.is(kResize)) return node.get(Resizing::kMode).starts_with("nearest");
  return List<const Primitive*>{&kReshape, &kPermute, &kSlice, &kExpand, &kConcat, &kPad, &kGather, &kSelect}
      .contains(node.primitive);
}

Tensor Lowering::move(const Node& node, Lower lower) {
  const Ints shape = to_ints(node.outputs[0].shape);
  if (node.is(kConcat)) return b_.concat(node.inputs.map(lower), node.axis());
  if (node.is(kSelect)) {
    const Values given = node.inputs.map(unexpanded);
    const List<Tensor> inputs{plain(given[0]), lower(given[1]), lower(given[2])};
    return b_.expand(b_.map("SELECT", inputs, inputs[1].type), shape);
  }
  Tensor x = lower(node.inputs[0]);
  if (node.is(kReshape)) return b_.reshape(x, shape);
  if (node.is(kPermute)) return Builder::permute(x, node.get(kPermutation));
  if (node.is(kExpand)) return b_.expand(x, shape);
  if (node.is(kGather)) return gather(node, x);
  if (node.is(kReduce)) {
    const bool is_max = node.kind() == "max";
    if (x.type == Element::kBool) return b_.reduce(is_max ? "REDUCE_ANY" : "REDUCE_ALL", x, shape);
    return b_.reduce(is_max ? "REDUCE_MAX" : "REDUCE_MIN", x, shape);
  }
  if (node.is(kPool) || node.is(kResize)) {
    if (!is_narrow(x.type) && !is_floating(x.type))
      unsupported("TOSA pools and resizes only floats and quantized numbers");
    return node.is(kPool) ? tosa::pool(b_, node, x, 0)
                          : Resize::of(node, b_.specification)->apply(b_, x, shape);
  }
  if (node.is(kPad)) {
    const Ints before = node.get(kPaddingBefore);
    const Ints after =
        range(0, x.rank()).map([&](int64_t axis) { return shape[axis] - x.shape[axis] - before[axis]; });
    return b_.pad(x, before, after, lower(node.inputs[1]));
  }
  Ints starts = node.get(Slicing::kStart);
  const Ints reversed = range(0, x.rank()).filter([&](int64_t axis) {
    return node.sizes(Slicing::kStep)[axis] != 1 && shape[axis] != 1;
  });
  for (const int64_t axis : reversed) starts[axis] -= shape[axis] - 1;
  x = b_.slice(x, starts, shape);
  for (const int64_t axis : reversed) x = b_.reverse(x, axis);
  return x;
}

/// Indices that vary have been checked and made int32 on the CPU.
Tensor Lowering::indices(Value x) {
  const Node& node = x.node();
  if (node.is_static) return Builder::constant(x, Element::kInt32);
  if (node.primitive->role == Role::kView && is_movement(node) && !simpler(node))
    return move(node, [this](Value input) { return indices(input); });
  if (!node.is(kCheckedIndex)) unsupported("its indices cannot be checked first");
  return plain(node.inputs[0]);
}

/// TOSA picks rows of [batch, rows, length] by an index of [batch, count].
Tensor Lowering::gather(const Node& node, const Tensor& x) {
  if (b_.specification.is_u55) unsupported("{} has no GATHER", b_.specification.name);
  if (x.type == Element::kBool) unsupported("TOSA has no GATHER on bools");
  const int64_t axis = node.axis();
  const int64_t rows = x.shape[axis];
  const Ints shape = to_ints(node.outputs[0].shape);
  const Value vector = compiler::index_vector(node);
  const Value index = vector ? vector : move_axis(node.inputs[steps::Gather::kIndex], axis, -1);
  if (index.node().is_static && !compiler::holds_everywhere((index >= 0) & (index < rows)))
    unsupported("an index is out of range");

  Ints others = vector ? x.order : range(0, x.rank());
  std::erase(others, axis);
  const Ints order = vector ? Ints{axis} + others : others + Ints{axis};
  const int64_t rest = ir::product(node.outputs[0].shape.without(axis)).constant();
  const int64_t batch = vector ? 1 : rest;
  const Ints inputs{
      b_.place(b_.slice(x, Ints(x.rank(), 0), shape.with(axis, rows)), order, {batch, rows, rest / batch}),
      b_.place(b_.reshape(indices(index), {batch, shape[axis]}))};
  return {b_.emit("GATHER", inputs, x.type, {batch, shape[axis], rest / batch}).id, {}, x.type, shape, order};
}

}  // namespace rushlight::tosa

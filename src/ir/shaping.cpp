#include <cmath>
#include <cstring>

#include "ir/ops.h"
#include "ir/strides.h"

namespace rushlight::ir {
namespace {

template <class T>
double load_number(const Bytes& data) {
  T number{};
  std::memcpy(&number, data.data(), sizeof number);
  return static_cast<double>(number);
}

void require_equal(const Size& a, const Size& b) {
  if (a != b) require(equal(a, b), fmt::format("sizes {} and {} must be equal", a.text(), b.text()));
}

}  // namespace

Value constant(Bytes data, Type type) {
  if (type.bytes() != data.size()) malformed("{} bytes cannot be a {}", data.size(), text_of(type));
  const Value result = emit(kConstant, {}, std::move(type));
  result.node().data = std::move(data);
  return result;
}

std::optional<double> literal_of(Value x) {
  const Node& node = x.node();
  if (node.is(kExpand) || node.is(kReshape) || node.is(kIdentity)) return literal_of(node.inputs[0]);
  if (node.is(kConvert)) {
    const std::optional<double> number = literal_of(node.inputs[0]);
    if (!number || x.dtype() == DType::kFloat64 || *number == 1 || *number == 0) return number;
    return x.dtype() == DType::kFloat32 ? std::optional<double>(static_cast<float>(*number)) : std::nullopt;
  }
  if (!node.is(kConstant) || node.has(Source::kName) || x.count() != 1) return std::nullopt;
  if (x.dtype() == DType::kFloat64) return load_number<double>(node.data);
  if (x.dtype() == DType::kBool) return load_number<uint8_t>(node.data);
  return x.dtype() == DType::kInt64 ? std::optional(load_number<int64_t>(node.data)) : std::nullopt;
}

Value reshape(Value x, const Shape& shape) {
  if (shape == x.shape()) return x;
  require_equal(x.count(), product(shape));
  return emit(kReshape, {x}, {x.dtype(), shape});
}

Value flatten(Value x, int64_t first, int64_t last) {
  if (x.rank() == 0) return reshape(x, {1});
  const Shape& shape = x.shape();
  first = x.axis(first);
  last = x.axis(last);
  return reshape(
      x, shape.before(first) + Shape{product(shape.before(last + 1).from(first))} + shape.from(last + 1));
}

Value unsqueeze(Value x, int64_t axis) {
  axis = wrap_position(axis, x.rank() + 1);
  return reshape(x, x.shape().before(axis) + Shape{1} + x.shape().from(axis));
}

Value along(Value vector, int64_t axis, int64_t rank) {
  return reshape(vector, Shape(rank, 1).with(axis, vector.count()));
}

Value permute(Value x, const Ints& order) {
  const Ints axes = order.map([&](int64_t axis) { return x.axis(axis); });
  const Ints unchanged = range(0, x.rank());
  if (axes == unchanged) return x;
  if (!std::ranges::is_permutation(axes, unchanged))
    malformed("{} is no order of {} axes", text_of(to_shape(order)), x.rank());
  return emit(kPermute, {x}, {x.dtype(), axes.map([&](int64_t axis) { return x.size(axis); })},
              {{kPermutation, axes}});
}

Value transpose(Value x, int64_t a, int64_t b) {
  return x.rank() == 0 ? x : permute(x, range(0, x.rank()).with(a, b).with(b, a));
}

Value move_axis(Value x, int64_t from, int64_t to) {
  const Ints others = range(0, x.rank()).without(from);
  return permute(x, others.before(x.axis(to)) + Ints{from} + others.from(x.axis(to)));
}

Value slice(Value x, const Shape& starts, const Shape& shape, const Shape& steps) {
  if (shape == x.shape() && starts == Shape(x.rank(), 0) && steps == Shape(x.rank(), 1)) return x;
  return emit(kSlice, {x}, {x.dtype(), shape}, {{Slicing::kStart, starts}, {Slicing::kStep, steps}});
}

Value slice(Value x, int64_t axis, const Size& start, const Size& length, const Size& step) {
  return slice(x, Shape(x.rank(), 0).with(axis, start), x.shape().with(axis, length),
               Shape(x.rank(), 1).with(axis, step));
}

std::optional<Size> start_along(int64_t axis, Value x) {
  const Node& node = x.node();
  if (!node.is(kSlice) || node.sizes(Slicing::kStep) != Shape(x.rank(), 1) ||
      x.shape().without(axis) != node.inputs[0].shape().without(axis))
    return std::nullopt;
  return node.sizes(Slicing::kStart)[axis];
}

Value pick(Value x, int64_t axis, const Size& position) {
  return reshape(slice(x, axis, position, 1), x.shape().without(axis));
}

Value flip(Value x, int64_t axis) { return slice(x, axis, x.size(axis) - 1, x.size(axis), -1); }

Value with_shape(Value x, const Shape& shape) {
  if (shape == x.shape()) return x;
  bool possible = shape.size() == x.rank();
  for (int64_t axis = 0; possible && axis < x.rank(); ++axis)
    possible = equal(x.size(axis), shape[axis]) != 0;
  if (!possible)
    unsupported("a tensor has the shape {}, where {} is expected", text_of(x.shape()), text_of(shape));
  for (int64_t axis = 0; axis < x.rank(); ++axis) require_equal(x.size(axis), shape[axis]);
  return slice(x, Shape(x.rank(), 0), shape, Shape(x.rank(), 1));
}

Value expand(Value x, const Shape& shape) {
  Shape kept = shape.from(shape.size() - std::min(x.rank(), shape.size()));
  for (int64_t axis = 0; axis < kept.size(); ++axis) {
    if (x.size(axis) == 1) kept[axis] = 1;
  }
  x = with_shape(x, kept);
  return shape == kept ? x : emit(kExpand, {x}, {x.dtype(), shape});
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast_shapes(Shape(b.size() - a.size(), 1) + a, b);
  Shape shape = a;
  for (int64_t axis = -b.size(); axis < 0; ++axis) {
    if (b[axis] != 1 && (a[axis] == 1 || b[axis].is_constant())) shape[axis] = b[axis];
  }
  return shape;
}

Values broadcast(const Values& values) {
  Shape shape;
  for (const Value x : values) shape = broadcast_shapes(shape, x.shape());
  return values.map([&](Value x) { return expand(x, shape); });
}

Value full(const Shape& shape, Value number, DType dtype) {
  return expand(convert(number, dtype), shape).weak(false);
}

Value repeat_each(Value x, int64_t axis, const Size& times) {
  const Value repeated =
      expand(unsqueeze(x, x.axis(axis) + 1), x.shape().replacing(axis, {x.size(axis), times}));
  return reshape(repeated, x.shape().with(axis, x.size(axis) * times));
}

Value strided(Value x, const Shape& shape, const Shape& strides, const Size& offset) {
  if (shape.size() != strides.size())
    malformed("{} sizes come with {} strides", shape.size(), strides.size());
  if (offset == 0 && product(shape) == x.count() && same_strides(shape, strides, dense_strides(shape)))
    return reshape(x, shape);
  Size last = offset;
  Size valid = less_equal(0, offset);
  for (int64_t axis = 0; axis < shape.size(); ++axis) {
    last = last + (shape[axis] - 1) * strides[axis];
    valid = min(valid, less_equal(0, strides[axis]));
  }
  require(max(equal(product(shape), 0), min(valid, less(last, x.count()))),
          "a strided view must stay inside its tensor");
  return emit(kStrided, {flatten(x)}, {x.dtype(), shape},
              {{Strided::kStrides, strides}, {Strided::kOffset, offset}});
}

Value bitcast(Value x, DType dtype) {
  if (dtype == x.dtype()) return x;
  const int from = size_of(x.dtype());
  const int to = size_of(dtype);
  if (to > from) x = with_shape(x, x.shape().with(-1, to / from));
  return emit(kBitcast, {x},
              {dtype, to > from   ? x.shape().before(-1)
                      : to < from ? x.shape() + Shape{from / to}
                                  : x.shape()});
}

Value concat(const Values& parts, int64_t axis) {
  const DType dtype = promote(parts);
  const Shape& first = parts[0].shape();
  Values inputs;
  Size length = 0;
  for (const Value part : parts) {
    if (part.size(axis) != 0)
      inputs.push_back(with_shape(convert(part, dtype), first.with(axis, part.size(axis))));
    length = length + part.size(axis);
  }
  if (inputs.size() <= 1) return inputs.empty() ? convert(parts[0], dtype) : inputs[0];
  return emit(kConcat, inputs, {dtype, first.with(axis, length)},
              {{steps::AlongAxis::kAxis, parts[0].axis(axis)}});
}

Value stack(const Values& parts, int64_t axis) {
  return concat(parts.map([&](Value part) { return unsqueeze(part, axis); }), axis);
}

Value update(Value base, Value values, const Shape& starts, const Shape& steps) {
  values = convert(values, base.dtype());
  if (values.shape() == base.shape() && steps == Shape(base.rank(), 1)) return values;
  return emit(kUpdate, {base, values}, base.type(), {{Slicing::kStart, starts}, {Slicing::kStep, steps}});
}

Value write_through(const Node& view, Value values) {
  const Value base = view.inputs[0];
  if (view.is(kPermute)) return permute(values, inverse(view.get(kPermutation)));
  if (view.is(kSlice)) return update(base, values, view.sizes(Slicing::kStart), view.sizes(Slicing::kStep));
  if (view.is(kBitcast)) return bitcast(values, base.dtype());
  bool repeats = view.is(kExpand) && values.count() != base.count();
  if (view.is(kStrided)) {
    for (const int64_t axis : all_axes(values))
      repeats |= view.sizes(Strided::kStrides)[axis] == 0 && values.size(axis) != 1;
  }
  if (repeats) unsupported("it writes to an expanded tensor, whose elements share memory");
  if (view.is(kStrided)) {
    const Value places = strided(iota(base.count()), values.shape(), view.sizes(Strided::kStrides),
                                 view.size(Strided::kOffset));
    return scatter(base, 0, flatten(places), flatten(values));
  }
  return reshape(values, base.shape());
}

Value pad(Value x, const Shape& before, const Shape& after, Value number) {
  Shape shape;
  Shape starts;
  Shape kept;
  Shape leading;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    shape.push_back(x.size(axis) + before[axis] + after[axis]);
    starts.push_back(max(-before[axis], 0));
    kept.push_back(max(x.size(axis) - starts[axis] + min(after[axis], 0), 0));
    leading.push_back(max(before[axis], 0));
  }
  x = slice(x, starts, kept, Shape(x.rank(), 1));
  return shape == kept
             ? x
             : emit(kPad, {x, convert(number, x.dtype())}, {x.dtype(), shape}, {{kPaddingBefore, leading}});
}

Values decompose_pad(const Node& node) {
  const Shape& shape = node.outputs[0].shape;
  return {update(expand(node.inputs[1], shape), node.inputs[0], node.sizes(kPaddingBefore),
                 Shape(shape.size(), 1))};
}

Value fit(Value x, int64_t axis, const Size& length) {
  const Shape none(x.rank(), 0);
  return pad(x, none, none.with(axis, length - x.size(axis)), 0);
}

}  // namespace rushlight::ir

#pragma once

// Where tensors come from, and how their elements are rearranged.

#include "ir/graph.h"

namespace rushlight::ir {

struct Source {
  static constexpr steps::Integer kIndex{"index"};
  static constexpr steps::Text kName{"name"};
};

inline constexpr Primitive kInput{"input", Role::kSource};
/// Row-major data. One that has a `name` is a weight of the model, and may turn out to be state.
inline constexpr Primitive kConstant{"constant", Role::kSource};
/// Like a constant, but it lasts between calls, and the methods that give it the same `name` share it.
inline constexpr Primitive kState{"state", Role::kSource};

Value constant(Bytes data, Type type);

template <class T>
Value constant(List<T> elements, DType dtype, Shape shape) {
  return constant(Bytes::holding(std::move(elements)), {dtype, std::move(shape)});
}

/// The number that fills all of `x`, where that is plain to see.
std::optional<double> literal_of(Value x);

/// Stands for a call that changes nothing, such as `clone`, until the quantizer has seen it.
inline constexpr Primitive kIdentity{"identity", Role::kView};

inline constexpr Primitive kReshape{"reshape", Role::kView};
Value reshape(Value x, const Shape& shape);
/// Merges the axes from `first` to `last`.
Value flatten(Value x, int64_t first = 0, int64_t last = -1);
Value unsqueeze(Value x, int64_t axis);
/// A vector, as a tensor of this rank that lies along `axis`.
Value along(Value vector, int64_t axis, int64_t rank);

inline constexpr steps::Integers kPermutation{"order"};
inline constexpr Primitive kPermute{"permute", Role::kView};
Value permute(Value x, const Ints& order);
Value transpose(Value x, int64_t a = -2, int64_t b = -1);
Value move_axis(Value x, int64_t from, int64_t to);

/// For each axis of a `slice` or an `update`. Nothing is wrapped or clamped.
struct Slicing {
  static constexpr steps::Integers kStart{"start"};
  static constexpr steps::Integers kStep{"step"};
};
inline constexpr Primitive kSlice{"slice", Role::kView};
Value slice(Value x, const Shape& starts, const Shape& shape, const Shape& steps);
Value slice(Value x, int64_t axis, const Size& start, const Size& length, const Size& step = 1);
/// Where `x` starts along `axis` of its input, if it is a slice that takes all of the other axes.
std::optional<Size> start_along(int64_t axis, Value x);
/// One position of an axis, without that axis.
Value pick(Value x, int64_t axis, const Size& position);
Value flip(Value x, int64_t axis);
/// `x` under other expressions for its sizes. Where they differ, the run checks that they agree.
Value with_shape(Value x, const Shape& shape);

inline constexpr Primitive kExpand{"expand", Role::kView};
Value expand(Value x, const Shape& shape);
inline Value unexpanded(Value x) { return x.node().is(kExpand) ? x.node().inputs[0] : x; }
Shape broadcast_shapes(const Shape& a, const Shape& b);
Values broadcast(const Values& values);
Value full(const Shape& shape, Value number, DType dtype);
/// Each element `times` over, along an axis.
Value repeat_each(Value x, int64_t axis, const Size& times);

struct Strided {
  static constexpr steps::Integers kStrides{"strides"};
  static constexpr steps::Integer kOffset{"offset"};
};
/// Element i is element `offset + i · strides` of `x` in row-major order.
inline constexpr Primitive kStrided{"strided", Role::kView};
Value strided(Value x, const Shape& shape, const Shape& strides, const Size& offset);

/// The same bytes. A narrower type adds a last axis, and a wider one takes it away.
inline constexpr Primitive kBitcast{"bitcast", Role::kView};
Value bitcast(Value x, DType dtype);

inline constexpr Primitive kConcat{"concat"};
Value concat(const Values& parts, int64_t axis);
Value stack(const Values& parts, int64_t axis);

/// `base`, with `values` in the place of a slice.
inline constexpr Primitive kUpdate{"update"};
Value update(Value base, Value values, const Shape& starts, const Shape& steps);

/// What the input of the view `view` would be if the view showed `values`.
Value write_through(const Node& view, Value values);

Values decompose_pad(const Node& node);
inline constexpr steps::Integers kPaddingBefore{"before"};
inline constexpr Primitive kPad{.name = "pad", .decompose = decompose_pad};
/// `before` and `after` have an amount for each axis, and a negative one crops.
Value pad(Value x, const Shape& before, const Shape& after, Value number);
/// Crops an axis to `length`, or extends it with zeros.
Value fit(Value x, int64_t axis, const Size& length);

}  // namespace rushlight::ir

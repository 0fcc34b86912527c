#pragma once

// Arithmetic on strides. An order lists axes from the outermost in memory to the innermost.

#include "ir/size.h"

namespace rushlight::ir {

Shape dense_strides(const Shape& shape, const Ints& order);
inline Shape dense_strides(const Shape& shape) { return dense_strides(shape, range(0, shape.size())); }

/// Axes of size 1 are never stepped along, so their strides do not count.
bool same_strides(const Shape& shape, const Shape& a, const Shape& b);

/// The order that the strides suggest. Axes that are broadcast or of size 1 stay where they are.
Ints order_of(const Shape& shape, const Shape& strides);

/// The strides with which the same elements, in row-major order, have the shape `wanted`, if there are any.
std::optional<Shape> reshaped_strides(const Shape& shape, const Shape& strides, const Shape& wanted);

/// The permutation that undoes this one.
Ints inverse(const Ints& permutation);

}  // namespace rushlight::ir

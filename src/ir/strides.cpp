#include "ir/strides.h"

#include <cstdlib>

namespace rushlight::ir {

Shape dense_strides(const Shape& shape, const Ints& order) {
  Shape strides(shape.size());
  Size stride = 1;
  for (int64_t i = order.size() - 1; i >= 0; --i) {
    strides[order[i]] = stride;
    stride = stride * shape[order[i]];
  }
  return strides;
}

bool same_strides(const Shape& shape, const Shape& a, const Shape& b) {
  for (int64_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1 && a[axis] != b[axis]) return shape.contains(0);
  }
  return true;
}

Ints order_of(const Shape& shape, const Shape& strides) {
  Ints places;
  for (int64_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1 && strides[axis] != 0) places.push_back(axis);
  }
  Ints sorted = places;
  std::ranges::stable_sort(sorted, std::greater(),
                           [&](int64_t axis) { return std::abs(strides[axis].example()); });
  Ints order = range(0, shape.size());
  for (int64_t i = 0; i < places.size(); ++i) order[places[i]] = sorted[i];
  return order;
}

std::optional<Shape> reshaped_strides(const Shape& shape, const Shape& strides, const Shape& wanted) {
  Shape result = dense_strides(wanted);
  if (same_strides(shape, strides, dense_strides(shape))) return result;

  // Each evenly spaced run of axes, innermost first, must be covered exactly by some of the wanted axes.
  int64_t next = wanted.size() - 1;
  for (int64_t axis = shape.size() - 1; axis >= 0;) {
    const Size& step = strides[axis];
    Size length = shape[axis--];
    if (length == 1) continue;
    while (axis >= 0 && (shape[axis] == 1 || strides[axis] == step * length)) length = length * shape[axis--];
    for (Size covered = 1; covered != length; covered = covered * wanted[next--]) {
      if (next < 0) return std::nullopt;
      result[next] = step * covered;
    }
  }
  return result;
}

Ints inverse(const Ints& permutation) {
  Ints undone(permutation.size());
  for (int64_t i = 0; i < permutation.size(); ++i) undone[permutation[i]] = i;
  return undone;
}

}  // namespace rushlight::ir

#pragma once

// What several families of operators share.

#include "import/aten/table.h"

namespace rushlight::import::aten {

/// PyTorch lets a tensor of rank 0 stand for a vector of one element.
inline Value as_vector(Value x) { return x.rank() == 0 ? flatten(x) : x; }

/// A position that counts from the end if it is negative.
inline Size from_start(const Size& position, const Size& length) {
  return position + length * less(position, 0);
}

/// A list with an entry for each of `count` axes, from one that may have a single entry for all.
inline Shape per_axis(const Shape& list, int64_t count) {
  return list.size() == 1 ? Shape(count, list[0]) : list;
}

/// `x * factor`, with no node for the usual factor of 1.
inline Value scaled(Value x, Value factor) { return literal_of(factor) == 1 ? x : x * factor; }

/// Runs `function` on `x` with a batch axis, which it may have come without.
template <class F>
Values batched(Value x, int64_t rank, F function) {
  if (x.rank() == rank) return Values{function(x)};
  return Values{function(unsqueeze(x, 0))}.map([](Value y) { return pick(y, 0, 0); });
}

Value diagonal(Value x, const Size& offset, int64_t first, int64_t second);
/// Windows along an axis, which lie along a new last axis.
Value windows(Value x, int64_t axis, const Size& size, const Size& step, const Size& dilation = 1);
/// `amounts` are PyTorch's pairs, from the last axis on. `mode` is "reflect", "replicate" or "circular".
Value pad_from_edges(Value x, const Shape& amounts, std::string_view mode);
Value vector_norm(Value x, double order, const Ints& axes, bool keep_axes);
Value linspace(Value start, Value end, const Size& steps, DType dtype);
Value dropout(Value x, double probability, bool is_on);

/// For the condition of a loop.
inline Value any_of(Value mask) { return sum(to_bool(mask), all_axes(mask)); }

inline constexpr std::string_view kInTraining =
    "the model is in training mode; call model.eval() before exporting it";

}  // namespace rushlight::import::aten

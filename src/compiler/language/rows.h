#pragma once

// In a language model's method only the number of tokens varies. So the axis that varies is that of the rows.
// It may have a few places for each row, which are then neighbours.

#include "ir/graph.h"

namespace rushlight::compiler {

inline bool varies(const ir::Shape& shape) { return !std::ranges::all_of(shape, &ir::Size::is_constant); }

/// -1 unless one axis is a multiple of `rows`, and the others are constant.
int64_t row_axis(const ir::Shape& shape, const ir::Size& rows);

/// Whether each row of the node's result comes from that row of its inputs alone, wherever the row stands.
bool keeps_rows_apart(const ir::Node& node, const ir::Size& rows);

/// What `x` shows, behind the views that keep the order of its elements.
ir::Value unreshaped(ir::Value x);

/// The tensor of which `x` is the last row, or null.
ir::Value before_last_row(ir::Value x, const ir::Size& rows);

/// The method's input of this number, which is made if nothing reads it yet.
ir::Value input_of(ir::Graph& method, int64_t index);

}  // namespace rushlight::compiler

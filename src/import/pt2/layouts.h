#pragma once

// Most programs give the same results however their inputs lie in memory. `as_strided` does not, and nor does
// a write that another tensor sees only if `reshape` or `contiguous` gave a view.

#include "import/pt2/archive.h"

namespace rushlight::import::pt2 {

/// Followed by an input's name, a guard that says that its strides matter. rushlight.compile adds these.
inline constexpr std::string_view kLayoutGuard = "strides as exported: ";

/// By name, the inputs whose strides matter, each with its axes from the outermost in memory at export.
std::map<std::string, ir::Ints> find_fixed_layouts(const Archive& archive);

}  // namespace rushlight::import::pt2

#pragma once

#include "ir/graph.h"

namespace rushlight::import::pt2 {

/// What no result needs is dropped, but PyTorch would have failed on its bad indices and integer divisions by
/// zero. This adds the checks of those at the cursor, which must be at the end of `block`.
void check_unused_calls(const ir::Block& block, const ir::Values& results);

}  // namespace rushlight::import::pt2

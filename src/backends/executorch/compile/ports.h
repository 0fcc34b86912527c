#pragma once

#include "backends/executorch/compile/code.h"

namespace rushlight::executorch {

// ExecuTorch's inputs and outputs are all leaves of a method's `structure`, even those that export fixed.
// `ports` are the values of ours.

ir::List<int32_t> all_inputs(const std::string& structure, const ir::List<int32_t>& ports, Code& code);
ir::List<int32_t> all_outputs(const std::string& structure, const ir::List<int32_t>& ports, Code& code);

}  // namespace rushlight::executorch

#pragma once

#include "kernels/kernel.h"

namespace rushlight::runtime {

using OperatorTable = std::span<const kernels::Kernel* const>;

/// Every kernel of this release. One that a build for given models leaves out is null.
OperatorTable all_operators();

/// Null if there is none of this name.
const kernels::Kernel* find_operator(OperatorTable table, std::string_view name);

}  // namespace rushlight::runtime

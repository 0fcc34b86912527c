#pragma once

// The rules that come before the accuracy guard: what the ranges of tensors show one scale cannot serve.

#include "compiler/quantize/calls.h"
#include "compiler/quantize/statistics.h"

namespace rushlight::compiler {

/// Marks the calls that magnify rounding, and those that meet parts of very different ranges in one tensor.
void mark_hazards(const ir::Graph& method, Calls& calls, const Statistics& statistics, const Policy& policy);

}  // namespace rushlight::compiler

#pragma once

// A trial multiplies in 16 bits wherever any CPU might, and rounds as that CPU does. So the accuracy guard
// finds the same faults on every machine.

#include <vector>

#include "kernels/microkernel_table.h"

namespace rushlight::compiler {

/// This CPU's microkernels, behind stand-ins for those that multiply in float16 and bfloat16.
std::vector<kernels::MicrokernelRow> simulated_microkernels();

}  // namespace rushlight::compiler

#pragma once

// Automatic mixed precision.

#include "compiler/quantize/quantize.h"

namespace rushlight::compiler {

/// Quantizes as `wanted` says, with the overrides that it takes to reach its `least_cosine`. Those are in the
/// findings, and give the same program without the search.
host::Findings quantize_to_reach(std::list<ir::Graph>& methods, const TargetRules& rules,
                                 const Quantization& wanted, const List<CalibrationSource>& sources,
                                 const List<IntegerPorts>& ports, const StandIns& stand_ins);

}  // namespace rushlight::compiler

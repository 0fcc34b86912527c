#pragma once

#include "compiler/quantize/calibration.h"
#include "compiler/quantize/ports.h"
#include "host/program.h"

namespace rushlight::compiler {

/// Where one method's ranges come from. With neither a sampler nor statistics, it can have only dynamic
/// formats.
struct CalibrationSource {
  Sampler sampler;
  std::optional<Statistics> statistics;
  /// What the accuracy guard measures on if there is no sampler.
  Sampler examples;
};

/// Puts `quantize` and `dequantize` nodes into the methods, with as few layers wider as the accuracy guard
/// needs, and lists the calls that stay in float. The lists have an entry for each method.
host::Findings quantize_methods(std::list<ir::Graph>& methods, const TargetRules& rules,
                                const Quantization& wanted, const List<CalibrationSource>& sources,
                                const List<IntegerPorts>& ports, const StandIns& stand_ins);

}  // namespace rushlight::compiler

#pragma once

#include "compiler/quantize/calibration.h"
#include "compiler/quantize/ports.h"
#include "host/program.h"

namespace rushlight::compiler {

/// Where one method's ranges come from. With neither, it can have only dynamic formats.
struct CalibrationSource {
  Sampler sampler;
  std::optional<Statistics> statistics;
};

/// Folds batch norms, and opens the calls that the target wants opened.
Policy prepare_methods(std::list<ir::Graph>& methods, const TargetRules& rules, const Quantization& wanted);

/// Puts `quantize` and `dequantize` nodes into prepared methods, and lists the calls that stay in float. The
/// lists have an entry for each method.
host::Findings quantize_methods(std::list<ir::Graph>& methods, const Policy& policy,
                                const List<CalibrationSource>& sources, const List<IntegerPorts>& ports,
                                const StandIns& stand_ins);

}  // namespace rushlight::compiler

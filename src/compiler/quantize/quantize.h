#pragma once

// Post-training quantization: calibrate, annotate, insert `quantize` and `dequantize` (QDQ) nodes, and let
// the accuracy guard widen what loses too much.

#include "compiler/quantize/sampler.h"
#include "compiler/quantize/statistics.h"
#include "compiler/quantize/trial.h"
#include "host/program.h"

namespace rushlight::compiler {

/// The accuracy guard's floor, which is 20 dB. docs/quantization.md has the models that it was settled on.
inline constexpr double kDefaultCosine = 0.995;

/// The inputs and outputs of one method that are to be integers, by position.
struct IntegerPorts {
  ir::Ints inputs;
  ir::Ints outputs;
};

/// For each method. A name is that of a port, or "inputs" or "outputs" for all that are float.
ir::List<IntegerPorts> find_ports(const std::list<ir::Graph>& methods, const std::vector<std::string>& names);

/// Takes the conversions at those ports out of the graph, and keeps their scales.
void make_integer(ir::Graph& graph, const IntegerPorts& ports);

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
                                const Quantization& wanted, const ir::List<CalibrationSource>& sources,
                                const ir::List<IntegerPorts>& ports, const StandIns& stand_ins);

}  // namespace rushlight::compiler

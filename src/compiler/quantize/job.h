#pragma once

#include <deque>
#include <set>

#include "compiler/quantize/block_layers.h"
#include "compiler/quantize/ports.h"
#include "compiler/quantize/results.h"
#include "host/deviation.h"
#include "host/program.h"

namespace rushlight::compiler {

/// One method on its way through the quantizer.
struct Job {
  Job(ir::Graph& graph, const Policy& policy, const IntegerPorts& ports);

  /// Settles the annotations, now that the ranges are known.
  void decide(const Policy& policy, const Observations& seen);
  /// Leaves only the rounding that the calls of these nodes are to blame for.
  void keep_only(const std::set<std::string>& nodes, const TargetRules& rules);
  void insert(const Observations& seen);

  /// Before `insert`. Tensors have taps whatever their format, so that what is seen serves every choice.
  Taps float_taps() const;
  /// After `insert`: the judged results, and perhaps those of the layers.
  Taps quantized_taps(bool with_layers) const;
  std::vector<host::LayerFinding> findings(const std::map<int64_t, host::Deviation>& deviations) const;

  ir::Graph& graph;
  Calls calls;
  Annotations annotations;
  List<JudgedResult> results;
  Statistics statistics;
  List<InsertedLayer> layers;
  bool is_calibrated = false;

 private:
  /// The tensor that shows how a layer did, if it has one.
  std::optional<int64_t> result_of(int64_t call) const;
  void list_float_calls();
};

/// Copies of the methods, each with its job.
struct Attempt {
  Attempt(const std::list<ir::Graph>& originals, const Policy& policy, const List<IntegerPorts>& ports);
  Attempt(const Attempt&) = delete;
  Attempt& operator=(const Attempt&) = delete;

  std::list<ir::Graph> methods;
  std::deque<Job> jobs;
};

/// Quantizes the prepared methods again and again, from one calibration.
struct Quantizer {
  const std::list<ir::Graph>& methods;
  const TargetRules& rules;
  const Quantization& wanted;
  const List<IntegerPorts>& ports;
  const List<Observations>& seen;

  /// The copies are annotated, but still in float.
  std::unique_ptr<Attempt> decide(const Overrides& overrides) const;
  /// With `only`, nothing else is rounded.
  std::unique_ptr<Attempt> attempt(const Overrides& overrides,
                                   const std::set<std::string>* only = nullptr) const;
};

}  // namespace rushlight::compiler

#pragma once

// Runs the user's samples through the float model.

#include "compiler/quantize/calls.h"
#include "compiler/quantize/sampler.h"
#include "compiler/quantize/statistics.h"
#include "compiler/quantize/trial.h"

namespace rushlight::compiler {

using TapSums = std::map<int64_t, std::vector<float>>;

/// What is known of one method's tensors. It serves any choice of formats.
struct Observations {
  /// For each tensor, or none if the statistics came ready.
  List<Observer> observers;
  /// Where there are observers, each tensor has its extremes here.
  Statistics statistics;
  TapSums sums;
  /// The samples that accuracy is measured on.
  List<io::Arrays> samples;

  /// With the ranges that the observers choose for these groups.
  Statistics statistics_for(const CallGraph& outline, const Annotations& annotations) const;
};

/// `taps` are those that the trial has for this method. Throws unless there is a sample.
Observations calibrate(Trial& trial, int64_t index, const Taps& taps, const Sampler& sampler,
                       const ir::Graph& method, const Calls& calls, const Annotations& annotations);

/// Those of the examples that the float method runs on. Others say nothing against the model.
List<io::Arrays> take_examples(Trial& trial, int64_t index, const Sampler& examples);

}  // namespace rushlight::compiler

#pragma once

// Runs the user's samples through the float model, and later through the quantized one beside it.

#include "compiler/quantize/calls.h"
#include "compiler/quantize/sampler.h"
#include "compiler/quantize/statistics.h"
#include "compiler/quantize/trial.h"
#include "host/deviation.h"

namespace rushlight::compiler {

/// Taps from this number on are only compared.
inline constexpr int64_t kOutputs = int64_t{1} << 40;
/// Taps from this number on are only summed.
inline constexpr int64_t kSummed = 2 * kOutputs;
using TapSums = std::map<int64_t, std::vector<float>>;

class Calibration {
 public:
  /// Each method's taps are numbered by the tensors of its outline.
  Calibration(std::list<ir::Graph>& methods, const List<Taps>& taps, const StandIns& stand_ins)
      : taps_(taps), stand_ins_(stand_ins), float_(methods, taps, stand_ins) {}

  /// Throws unless there is a sample.
  Statistics observe(int64_t method, const Sampler& sampler, const CallGraph& outline,
                     const Annotations& annotations, TapSums& sums);

  /// For each method and tap, how far the quantized values are from the float ones, over the first few
  /// samples.
  List<std::map<int64_t, host::Deviation>> compare(std::list<ir::Graph>& quantized, const List<Taps>& taps);

 private:
  List<Taps> taps_;
  const StandIns& stand_ins_;
  Trial float_;
  /// Each with the number of its method.
  List<std::pair<int64_t, host::Arrays>> first_samples_;
};

}  // namespace rushlight::compiler

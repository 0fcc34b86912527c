#pragma once

// Makes the samples that a file keeps for `Model::check`.

#include "compiler/partition/partition.h"
#include "compiler/schedule/schedule.h"
#include "rushlight/compiler.h"

namespace rushlight::driver {

class CheckMaker {
 public:
  /// Runs the samples through the methods while they are float. There must be `options.checks`.
  CheckMaker(std::list<ir::Graph>& methods, const CompileOptions& options);

  /// Sets the limits, by what quantizing has cost and what the targets may.
  void set_limits(std::list<ir::Graph>& quantized, const ir::List<compiler::Accelerator>& accelerators);

  void store(ir::List<compiler::Schedule>& schedules) const { schedules[method_].samples = samples_; }

 private:
  void take_outputs(const Signature& signature);

  const CompileOptions& options_;
  int64_t method_ = 0;
  ir::List<compiler::Sample> samples_;
  ir::List<io::Arrays> float_outputs_;
};

}  // namespace rushlight::driver

#pragma once

// Measures the accuracy of quantized methods against the float ones.

#include "compiler/quantize/job.h"
#include "compiler/quantize/parts.h"

namespace rushlight::compiler {

class Judge {
 public:
  /// Compiles the float methods, with the taps for calibration too. That adds unused nodes to them.
  Judge(Attempt& floats, double slack, const StandIns& stand_ins);

  Trial& float_trial() { return *floats_; }
  const Taps& float_taps(int64_t method) const { return taps_[method]; }

  /// They run in the order in which they are added.
  void add_samples(int64_t method, const List<io::Arrays>& inputs);
  /// Runs the float methods on the samples, and keeps their results.
  void record_reference();
  /// Whether there is a sample, and something to judge on it.
  bool can_judge() const { return !parts_.empty(); }
  /// A measure of what it costs to run all samples.
  int64_t work() const { return work_; }
  int64_t quick_work() const { return work_ / samples_.size() * std::ssize(focus_); }

  std::unique_ptr<Trial> compile(Attempt& quantized, bool with_layers) const;
  /// On all samples.
  Verdict judge(Trial& quantized);
  /// Gives `judge_quickly` the samples that did worst in the last `judge` too. Returns whether any is new.
  bool focus();
  Verdict judge_quickly(Trial& quantized) { return judge_on(quantized, focus_); }

  /// For each method and tap, how far the quantized values are from the float ones on the first few samples.
  List<std::map<int64_t, host::Deviation>> compare(Trial& quantized);

 private:
  struct Sample {
    int64_t method;
    int64_t number;  ///< Among those of its method.
    io::Arrays inputs;
    double error = 0;
  };
  using Result = std::pair<int64_t, int64_t>;  ///< A method, and one of its judged results.

  Verdict judge_on(Trial& quantized, const std::set<int64_t>& chosen);

  double slack_;
  const StandIns& stand_ins_;
  bool has_state_ = false;
  List<Taps> taps_;
  std::map<Result, std::pair<std::string, List<Producer>>> producers_;
  std::optional<Trial> floats_;
  List<Sample> samples_;
  std::map<Result, Parts> parts_;
  int64_t work_ = 0;
  std::set<int64_t> focus_;
};

}  // namespace rushlight::compiler

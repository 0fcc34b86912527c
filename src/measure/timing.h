#pragma once

// What `rushlight bench` and `profile` do, here or on a device.

#include <chrono>

#include "base/function_ref.h"
#include "rushlight/runtime.h"

namespace rushlight::measure {

class Stopwatch {
 public:
  double milliseconds() const {
    return std::chrono::duration<double, std::milli>(Clock::now() - start_).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

/// The times of some runs.
struct Times {
  /// In rising order.
  std::vector<double> milliseconds;
  /// Of all that time, how much the calling thread had a CPU. It is 1 where that says nothing.
  double cpu_share = 1;

  double median() const { return milliseconds[milliseconds.size() / 2]; }
  /// A line that says so, if other load seems to have slowed the runs.
  std::string disturbance() const;
};

/// Runs a method at least once, and for so many seconds.
Times repeat(
    Method& method, std::span<const Tensor> inputs, double seconds,
    FunctionRef<bool()> has_enough = [] { return false; });

/// Runs a method for so many seconds, and says how long it took, for people or as JSON.
std::string time_runs(const Model& model, Method& method, std::span<const Tensor> inputs,
                      double load_milliseconds, double seconds, bool as_json);

struct Recorded {
  /// It holds this machine's limits too.
  std::string recording;
  double cpu_share;
};

Recorded record_runs(const Program& program, const ModelOptions& options, size_t method,
                     std::span<const Tensor> inputs, double seconds);

}  // namespace rushlight::measure

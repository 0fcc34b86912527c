#pragma once

// What `rushlight bench` and `profile` do, here or on a device.

#include <chrono>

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

/// Runs a method for so many seconds, and says how long it took, for people or as JSON.
std::string time_runs(const Model& model, Method& method, std::span<const Tensor> inputs,
                      double load_milliseconds, double seconds, bool as_json);

/// Runs a method for so many seconds, and returns a recording that holds this machine's limits too.
std::string record_runs(const Program& program, const ModelOptions& options, size_t method,
                        std::span<const Tensor> inputs, double seconds);

}  // namespace rushlight::measure

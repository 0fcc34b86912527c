#pragma once

// What `rushlight bench` does, here or on a device.

#include <chrono>

#include "host/npy.h"
#include "rushlight/runtime.h"

namespace rushlight::host {

class Stopwatch {
 public:
  double milliseconds() const {
    return std::chrono::duration<double, std::milli>(Clock::now() - start_).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

std::vector<Tensor> tensors_of(const std::vector<Array>& arrays);

/// Runs a method for so many seconds, and says how long it took, for people or as JSON.
std::string time_runs(const Model& model, Method& method, std::span<const Tensor> inputs,
                      double load_milliseconds, double seconds, bool as_json);

}  // namespace rushlight::host

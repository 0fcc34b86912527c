#pragma once

#include "debug/compare.h"
#include "debug/device.h"
#include "rushlight/compiler.h"

namespace rushlight::debug {

struct TuneOptions {
  /// Formats and 16-bit precisions to try beside float32. By default all that may be the fastest.
  std::vector<std::string> formats;
  /// By default that of the accuracy guard, and none if there are metrics.
  std::optional<double> least_cosine;
  std::vector<Metric> metrics;
  /// Where to time. Accuracy is always measured here.
  Device device;
  std::string gpu;
  /// How far each metric may fall under float32's.
  double most_drop = 0.01;
};

struct Tuned {
  Program program;
  Report report;
};

/// Gives the fastest program that is accurate enough. The samples are taken many times.
Tuned tune(const MethodSource& source, const CompileOptions& compiling, const compiler::Sampler& samples,
           const TuneOptions& options);

}  // namespace rushlight::debug

#pragma once

#include "debug/compare.h"
#include "rushlight/compiler.h"

namespace rushlight::debug {

struct TuneOptions {
  /// Formats and 16-bit precisions to try beside float32. By default all that may be the fastest.
  std::vector<std::string> formats;
  /// By default that of the accuracy guard, and none if there are metrics.
  std::optional<double> least_cosine;
  std::vector<Metric> metrics;
  /// How far each metric may fall under float32's.
  double most_drop = 0.01;
  /// Where to time, as in `Device`; by default here. Accuracy is always measured here.
  std::string device;
  std::string runner;
  int threads = 0;
  std::string gpu;
  /// How long each is timed.
  double seconds = 1;
  /// The model in float32 for this CPU, if the caller has compiled that already.
  std::optional<Program> in_float;
};

struct Tuned {
  Program program;
  Report report;
};

/// Gives the fastest program that is accurate enough. `compiling` has only the targets and the data. The
/// samples are taken many times.
Tuned tune(const MethodSource& source, const CompileOptions& compiling, const compiler::Sampler& samples,
           const TuneOptions& options);

}  // namespace rushlight::debug

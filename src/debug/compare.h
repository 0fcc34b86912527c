#pragma once

#include "compiler/quantize/sampler.h"
#include "debug/report.h"

namespace rushlight::debug {

/// A score for one model, from its outputs for each sample.
struct Metric {
  std::string name;
  std::function<double(const std::vector<io::Arrays>& outputs)> measure;
};

/// Top-1 and top-5. There is a label for each row of the first output, through all the samples.
std::vector<Metric> accuracies(const io::Array& labels);

struct CompareOptions : Options {
  /// A layer below this has diverged.
  double least_db = 20;
  std::vector<Metric> metrics;
  /// A `.npz` file for both programs' values on the first sample, unless empty.
  std::filesystem::path values;
};

Report compare(const Program& program, const Program& reference, const compiler::Sampler& samples,
               const CompareOptions& options);

}  // namespace rushlight::debug

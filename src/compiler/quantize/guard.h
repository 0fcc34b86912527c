#pragma once

// The accuracy guard's search for the fewest layers to keep wider.

#include "compiler/quantize/candidates.h"
#include "compiler/quantize/judge.h"

namespace rushlight::compiler {

/// The guard's limits.
struct Floor {
  double cosine;
  /// Whether the user set it. Then it holds for each sample, and may move layers to the CPU.
  bool is_named;
  /// Whether the samples are real inputs.
  bool may_refuse;

  double error() const { return 1 - cosine * cosine; }
};

struct Repair {
  Overrides overrides;
  /// What they cost, in words.
  std::string cost;
};

/// For methods that are under the floor, as `plain` says. Throws where nothing that the target has mends
/// them.
Repair find_repair(const Quantizer& quantizer, Judge& judge, const List<Candidate>& candidates,
                   const Floor& floor, const Verdict& plain);

}  // namespace rushlight::compiler

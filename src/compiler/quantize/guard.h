#pragma once

// The accuracy guard's mixed-precision search, for the fewest layers to keep in a wider format.

#include "compiler/quantize/judge.h"

namespace rushlight::compiler {

/// What the guard can make wider: a layer, or another call with scales of its own.
struct Candidate {
  /// Its node, and those that must change with it.
  List<std::string> widened;
  /// Those, and the calls that are fused with it or share its scale.
  std::set<std::string> nodes;
  bool is_linear = false;
  /// It is in a 16-bit float, and only float32 is wider.
  bool is_float = false;
  double weights = 0;
  double multiply_adds = 0;
};

/// In the order of the graphs. Calls that the user's overrides name are left out.
List<Candidate> find_candidates(const Attempt& attempt, const Policy& policy);

/// For each node, the name to give in an override: its module's, if that has no other call, since such a name
/// outlasts changes to the model.
std::map<std::string, std::string> override_names(const Origins& origins);

/// The least accuracy that the guard accepts.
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

/// For methods whose verdict `plain` is under the floor. Throws if no format of the target's is enough.
Repair find_repair(const Quantizer& quantizer, Judge& judge, const List<Candidate>& candidates,
                   const Floor& floor, const Verdict& plain);

}  // namespace rushlight::compiler

#pragma once

// What the accuracy guard can make wider.

#include "compiler/quantize/job.h"

namespace rushlight::compiler {

/// A layer, or another call with scales of its own.
struct Candidate {
  /// Its node, and those that must change with it.
  List<std::string> widened;
  /// Those, and the calls that run as one with it.
  std::set<std::string> nodes;
  bool is_linear = false;
  double weights = 0;
  double products = 0;
};

/// In the order of the graphs. What an override names is none.
List<Candidate> find_candidates(const Attempt& attempt, const Policy& policy);

/// For each node, the name to give in an override: its module's, if that has no other call, since such a name
/// outlasts changes to the model.
std::map<std::string, std::string> override_names(const Origins& origins);

}  // namespace rushlight::compiler

#pragma once

// Which values of a method the accuracy guard judges, and where each of their elements comes from.

#include <unordered_set>

#include "ir/graph.h"

namespace rushlight::compiler {

/// It is held as an input of a node, which stays valid when the quantizer changes what that node reads.
struct JudgedResult {
  std::string name;
  const ir::Node* reader;
  int64_t input;

  ir::Value value() const { return reader->inputs[input]; }
};

/// The nodes since the last layer that make a discrete choice from floats, as argmax or a threshold does, or
/// that follow from one.
std::unordered_set<const ir::Node*> find_choices(const ir::Graph& method);

/// The float outputs. One that is integers, or that the data selects or sorts, would change wholly with any
/// tie, so the floats before it stand in its place.
ir::List<JudgedResult> find_results(const ir::Graph& method);

/// A call that makes some of a result's elements. The channels of all are numbered consecutively.
struct Producer {
  std::string name;
  int64_t first_channel;
  int64_t channels;
  /// Whether its numbers mean the same in any model, as probabilities do.
  bool has_natural_scale;
};

struct ChannelMap {
  /// For each element of the result, the number of its channel.
  ir::Value channels;
  ir::List<Producer> producers;
};

/// Adds nodes at the end of the method.
ChannelMap map_channels(ir::Graph& method, ir::Value result);

}  // namespace rushlight::compiler

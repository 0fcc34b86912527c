#pragma once

// The units of placement: the nodes of one call, or of the few calls that are fused in integers.
//
// Static nodes and `dequantize` nodes are in no group. Whoever reads them gets a copy.

#include "ir/list.h"
#include "ir/ops.h"

namespace rushlight::compiler {

using ir::List;

struct Group {
  List<ir::Node*> nodes;
  bool is_in_integers = false;

  /// Whether it is a `quantize` that no computation comes with.
  bool is_conversion() const { return nodes.size() == 1 && nodes[0]->is(ir::kQuantize); }
  List<std::shared_ptr<const ir::Origin>> calls() const;
};

/// What a node reads, with what the nodes inside it read, looking through each `dequantize`. Static values
/// are left out.
ir::Values sources_of(const ir::Node& node);

/// Those of its results, of its `sources_of`, and among its attributes.
ir::Shape sizes_in(const ir::Node& node);

/// For each value, the nodes that have it among their `sources_of`.
using Readers = ir::ValueMap<List<const ir::Node*>>;
Readers find_readers(const ir::Graph& graph);

/// Those of one block, each after the ones that it reads.
List<Group> find_groups(const ir::Graph& graph, ir::Block& block, const Readers& readers);

inline constexpr int64_t kCpu = -1;

struct Task {
  int64_t device;
  ir::Ints after;  ///< The tasks that it waits for.
};

/// List scheduling. Puts the tasks into runs that each have one device, with few runs off the CPU. With one
/// accelerator there are as few as can be, since each run takes all that is ready.
ir::List<ir::Ints> order_in_runs(const ir::List<Task>& tasks);

/// Cuts a run into at most `count` of about equal weight.
ir::List<ir::Ints> cut_into_shards(const ir::Ints& run, const ir::List<double>& weights, int64_t count);

}  // namespace rushlight::compiler

#pragma once

#include "compiler/partition/groups.h"
#include "compiler/partition/partition.h"

namespace rushlight::compiler {

/// Some groups of a method, cut out as a graph of their own. The method's inputs and outputs come first, in
/// their order. An output that the method gives twice is there twice.
struct Region {
  /// With the accelerator's `channels_last`, each input and output of rank 4 has its second axis moved to the
  /// end.
  Region(const ir::Graph& method, const Readers& readers, const List<const Group*>& groups,
         const Accelerator& accelerator, bool may_keep_state = false);
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;

  /// Builds the node that runs it, and returns what stands for each of `outputs`.
  ir::Values call(ir::Value payload, ir::Attributes attributes) const;

  /// In the method.
  ir::Values inputs;
  ir::Values outputs;
  /// So many of the last inputs are state that nothing else reads, and the last outputs their new values.
  int64_t state_count = 0;
  ir::Partition partition;
  ir::Graph graph;

 private:
  void find_ports(const ir::Graph& method, const Readers& readers, const List<const Group*>& groups);
  void keep_state(const ir::Graph& method, const Readers& readers, const List<const Group*>& groups);
  void find_symbols(const ir::Graph& method);
  void name_ports(const ir::Graph& method, const Readers& readers);
  ir::Value to_delegate(ir::Value x) const;
  ir::Value from_delegate(ir::Value x) const;

  bool channels_last_;
};

}  // namespace rushlight::compiler

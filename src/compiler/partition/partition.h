#pragma once

#include "base/function_ref.h"
#include "compiler/backend.h"

namespace rushlight::compiler {

/// A target other than the CPU, with the options that all of them have.
struct Accelerator {
  std::string name;
  std::shared_ptr<const Backend> backend;
  int64_t shards = 1;
  bool channels_last = false;
  ir::List<ir::Ints> sizes;
  /// The kernels of `custom_ops` that it is shown. Any other is a native one, for the CPU.
  ir::List<std::string> accepts;
  /// The user's passes, for each graph that is cut out for it.
  std::function<void(ir::Graph&)> after_cut = [](ir::Graph&) {};
};

/// Keeps a whole call on the CPU if `reason_for` gives a reason for any of its nodes. That is asked in the
/// graph's order, of each node that has an origin.
void hold_calls(ir::Graph& method, FunctionRef<std::string(const ir::Node&)> reason_for);

/// Holds the calls that `keep_on_cpu` names. Throws if a name matches none.
void hold_on_cpu(std::list<ir::Graph>& methods, const std::vector<std::string>& names);

/// Gives each group to the first accelerator that takes it, and replaces the groups by `delegate` nodes. The
/// extension that `dump` gets starts with the partition's number.
void partition(ir::Graph& method, const ir::List<Accelerator>& accelerators, const Dump& dump);

/// After all methods are partitioned. See `Backend::link`.
void link_partitions(std::list<ir::Graph>& methods, const ir::List<Accelerator>& accelerators,
                     const Dump& dump);

/// Turns a method whose sizes vary into a branch for each set of values, in which they are fixed. A set has
/// a value for each size that varies with the inputs.
void fix_sizes(ir::Graph& method, const ir::List<ir::Ints>& sets);

}  // namespace rushlight::compiler

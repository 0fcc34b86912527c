#pragma once

#include "ir/list.h"

namespace rushlight::compiler {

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

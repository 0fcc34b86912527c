#pragma once

#include "compiler/partition/partition.h"
#include "compiler/schedule/schedule.h"
#include "host/program.h"

namespace rushlight::compiler {

/// Runs the user's passes and dumps.
using FinishStage = std::function<void(std::string_view stage, ir::Graph& method)>;

/// The back end that runs a file: the CPU in our runtime, or ExecuTorch's. Unlike a `Backend` it takes no
/// partitions. It lowers whatever no delegate took, and writes the file.
///
/// Each is made from the options and the accelerators, and refuses then what it cannot do.
class Runtime {
 public:
  struct Abilities {
    bool has_block_kernels = false;
    bool has_rope_and_kv_cache = false;
    bool computes_in_halves = false;
    /// Whether a native kernel takes a 2 for a 2.0, and a number for a tensor.
    bool converts_arguments = false;
    /// Whether `Model` runs its files.
    bool is_loadable = false;
  };

  virtual ~Runtime() = default;

  virtual Abilities abilities() const = 0;
  /// Leaves only nodes that the scheduler takes. It finishes the stages "simplified" and "fused".
  virtual void lower(std::list<ir::Graph>& methods, const FinishStage& finish_stage) const = 0;
  virtual Schedule schedule(const ir::Graph& method) const { return schedule_method(method); }
  virtual Program::Contents write(const std::list<ir::Graph>& methods, List<Schedule>& schedules) const = 0;
};

}  // namespace rushlight::compiler

#pragma once

#include "host/model.h"
#include "ir/graph.h"

namespace rushlight::compiler {

/// By the number under which each shows itself.
using Taps = std::map<int64_t, ir::Value>;

/// The first tap of each kind. Those of tensors, which have their positions for numbers, start from 0.
inline constexpr int64_t kJudged = int64_t{1} << 40;
inline constexpr int64_t kChannels = 2 * kJudged;
inline constexpr int64_t kSummed = 3 * kJudged;
inline constexpr int64_t kByChannel = 4 * kJudged;

/// How a trial runs on this machine, whatever the targets.
struct StandIns {
  /// Gives the delegates what the CPU cannot run.
  void (*place)(ir::Graph& method);
  void (*lower)(std::list<ir::Graph>& methods);
  std::vector<const Delegate*> delegates;
};

/// Copies of some methods, compiled for this CPU and ready to run, which show the values of their taps.
class Trial {
 public:
  /// It is called during a run, and may use the run's threads. It must not throw.
  using Listener = std::function<void(int64_t tap, const Tensor& value, const kernels::Call& call)>;

  /// There are taps for each method. The methods end up as they were.
  Trial(std::list<ir::Graph>& methods, const ir::List<Taps>& taps, const StandIns& stand_ins);
  Trial(std::list<ir::Graph>& methods, const StandIns& stand_ins)
      : Trial(methods, ir::List<Taps>(methods.size()), stand_ins) {}
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;

  Method& method(int64_t index) { return model_.methods[index]; }
  const Program& program() const { return model_.program; }
  void reset() { model_.reset(); }

  Listener listener;

 private:
  struct TapKernel : kernels::Kernel {
    explicit TapKernel(const Listener& listener);
    const Listener& listener;
  };

  TapKernel kernel_{listener};
  std::vector<kernels::MicrokernelRow> microkernels_;
  Model::Instance model_;
};

}  // namespace rushlight::compiler

#pragma once

#include <deque>

#include "backends/vulkan/run/buffer.h"
#include "backends/vulkan/run/executor.h"
#include "backends/vulkan/run/pipelines.h"
#include "backends/vulkan/run/tasks.h"

namespace rushlight::vulkan {

/// The commands of a partition for one set of sizes.
class Recording {
 public:
  /// `ranges` has one for each of the tasks' places. If it `is_timed`, each task has its own pieces of
  /// commands.
  Recording(Device& device, Pipelines& pipelines, const Tasks& tasks, std::vector<Range> ranges,
            bool is_timed);

  /// These add commands, in order.
  void copy(const Range& from, const Range& to);
  void add_tasks();
  void finish();

  void run() { commands_.run(); }
  /// Runs the tasks one at a time, and tells how many nanoseconds each took, or -1.
  void run_timed(FunctionRef<void(const Task& task, int64_t nanoseconds)> after);

 private:
  /// Adds a barrier if this command must wait for an earlier one.
  void use(std::span<const Range> read, std::span<const Range> written);
  void add_barrier();
  void add_shader(const Task& task);
  std::vector<Range> bind(const Task& task);
  void add_dispatch(const Task& task);
  Range elements_of(const Operand& x) const;

  Device& device_;
  Pipelines& pipelines_;
  const Tasks& tasks_;
  std::vector<Range> ranges_;
  bool is_timed_;
  Objects objects_;
  VkDescriptorPool descriptors_;
  VkQueryPool timestamps_{};
  std::deque<Executor> shaders_;
  Commands commands_;
  /// How many pieces there are after each task, if it is timed.
  std::vector<size_t> ends_;
  /// Since the last barrier.
  std::vector<Range> read_;
  std::vector<Range> written_;
  /// Of the current piece.
  int64_t work_ = 0;
};

}  // namespace rushlight::vulkan

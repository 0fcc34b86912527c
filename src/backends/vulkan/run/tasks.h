#pragma once

// What a partition's plan comes to, for one device and one set of sizes. Nothing in the plan is trusted but
// its SPIR-V.

#include "backends/vulkan/run/steps.h"
#include "base/arithmetic.h"
#include "base/function_ref.h"
#include "format/container.h"
#include "host/sizes.h"

namespace rushlight::vulkan {

/// A tensor without data, and where it lies.
struct Operand : Tensor {
  uint32_t buffer = 0;
  int64_t offset = 0;  ///< In elements.
};

/// One step, in the form that was chosen. See `DispatchStep` and `ShaderStep`.
struct Task {
  uint32_t step = 0;  ///< The last of its forms.
  bool is_users = false;
  std::span<const std::byte> code;
  std::vector<Operand> operands;
  size_t first_written = 0;
  bool is_large = false;
  std::vector<int64_t> matrices;
  std::vector<int64_t> bindings;
  int64_t binding_count = 0;
  int64_t shared_binding = -1;
  int64_t fault_binding = -1;
  std::vector<int64_t> constants;
  int64_t groups = 0;
  int64_t work = 1;
  /// The buffer of its shared binding, or -1.
  int64_t shared_buffer = -1;
};

/// One of the plan's buffers, or one that a task adds.
struct Place {
  plan::Region region;
  int64_t bytes = 0;
  /// The first and last task that needs it.
  int64_t first = INT64_MAX;
  int64_t last = -1;
  /// In the arena.
  int64_t offset = 0;
};

class Tasks {
 public:
  /// `obstacle` says why the device cannot run a form, or gives nothing.
  Tasks(const format::Container& payload, std::span<const int64_t> symbols,
        FunctionRef<std::string(const Task&)> obstacle);

  /// Throws if it reaches outside its buffer.
  Operand operand(const plan::View& view) const;
  Operand operand(const plan::Port& port) const { return operand(*plan.views()->Get(port.view())); }

  /// Gives each place that `is_in_arena` its offset. Returns the bytes of the arena.
  int64_t plan_arena(int64_t alignment, FunctionRef<bool(const Place&)> is_in_arena);

  const plan::Plan& plan;
  std::vector<Task> all;
  std::vector<Place> places;
  /// The place of the `Fault`, which is both an input and an output. It is unused if no task binds it.
  size_t fault = 0;

 private:
  int64_t size(uint32_t number) const;
  std::vector<int64_t> integers(const plan::Kernel& step, std::string_view name) const;
  int64_t integer(const plan::Kernel& step, steps::Integer key) const;
  Task read(uint32_t index) const;
  void add(Task task);

  std::span<const std::byte> weights_;
  host::Sizes sizes_;
};

/// The bytes that a buffer takes on the device.
inline int64_t padded(int64_t bytes) { return round_up(std::max<int64_t>(bytes, 1), kBufferUnit); }

}  // namespace rushlight::vulkan

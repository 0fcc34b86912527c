#pragma once

// The run half of a back end. It is called by the core, so it must not throw. See docs/back-ends.md.

#include <cstddef>

#include "rushlight/status.h"

namespace rushlight {

/// Hears, during a run, what can be told of the model's nodes, by their names. It must not throw.
class Tracer {
 public:
  /// From a delegate: the node took this many of a unit, such as "cycles". It may be told in several parts.
  virtual void event(std::string_view node, int64_t count, std::string_view unit) = 0;
  /// The node's result, as floats if it is quantized. It is contiguous, and lasts only for this call.
  virtual void value(std::string_view node, const Tensor& result) = 0;

 protected:
  ~Tracer() = default;
};

/// One partition of one loaded model.
struct DelegateCall {
  /// What the back end's compile half wrote. Both last as long as the model. The payload is aligned to 64.
  std::span<const std::byte> payload;
  std::string_view options;
  /// Row-major, and in the partition's order. They have data only during `run`. Their shapes are fixed,
  /// unless the delegate `has_sizes_and_state`; then one that varies is known only during `run`.
  std::span<const Tensor* const> inputs;
  std::span<const Tensor* const> outputs;
  /// Null, or the same from `init` on.
  Tracer* tracer = nullptr;

  /// For `init` to set.
  void* handle = nullptr;
  int64_t scratch_bytes = 0;
  /// During `run`, that much working memory, aligned to 64.
  std::byte* scratch = nullptr;

  /// `ModelOptions::gpu`.
  std::string_view gpu;
  /// During `run`, the values of the sizes that vary, in the order of the partition's symbols.
  std::span<const int64_t> sizes;
  /// So many of the last inputs are state, and as many of the last outputs are the same tensors. The delegate
  /// may keep them on its device from run to run, and leave these tensors as they were.
  size_t state_count = 0;
  /// During `run`: the tensors hold the state, and what the device has is out of date.
  bool is_state_new = true;
};

/// One delegate may serve several models, and so be called from several threads.
class Delegate {
 public:
  /// As files name it.
  virtual std::string_view name() const = 0;
  /// Fails, saying what to do, where this machine lacks the device or its software.
  virtual Status availability() const { return {}; }

  virtual Status init(DelegateCall& call) const = 0;
  virtual Status run(const DelegateCall& call) const = 0;
  /// Once for each `init` that succeeded.
  virtual void destroy(const DelegateCall& /*call*/) const {}

  /// Whether its partitions may have sizes that vary, and state.
  virtual bool has_sizes_and_state() const { return false; }
  /// Writes the state that the device has kept since `run` to the tensors, since others are about to read it.
  virtual Status store_state(const DelegateCall& /*call*/) const { return {}; }

 protected:
  ~Delegate() = default;
};

/// Runs "tosa" partitions through Arm's reference model. Link `rushlight::tosa_runtime`.
const Delegate& tosa_delegate();

/// Runs "ethos-u" partitions through Arm's core driver. Link `rushlight::ethos_u_runtime`, and the driver.
const Delegate& ethos_u_delegate();

/// Runs "vgf" partitions on a GPU, or in Arm's emulation layer. Link `rushlight::vgf_runtime`.
const Delegate& vgf_delegate();

/// Runs "vulkan" partitions on any GPU with Vulkan 1.1. Link `rushlight::vulkan_runtime`.
const Delegate& vulkan_delegate();

/// Runs "qnn" partitions on Qualcomm's HTP, or on its emulator. Link `rushlight::qnn_runtime`.
const Delegate& qnn_delegate();

}  // namespace rushlight

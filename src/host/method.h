#pragma once

#include <chrono>

#include "host/model_mutex.h"
#include "host/program.h"
#include "os/heap.h"
#include "os/mapping.h"

namespace rushlight::host {

/// An executor behind the public interface. It copies whatever the core cannot use where it lies.
class LoadedMethod final : public Method {
 public:
  LoadedMethod(const Program& program, size_t index, std::span<std::byte> state,
               runtime::Environment& environment, os::LimitedMemory& memory, ModelMutex& mutex);

  const Signature& signature() const override { return signature_; }
  std::span<const Tensor> run(std::span<const Tensor> inputs) override;
  void run(std::span<const Tensor> inputs, std::span<const Tensor> outputs) override;
  void run(std::span<const Tensor> inputs, const OutputProvider& provide) override;

  void set_state(std::byte* state) { executor_.set_state(state); }
  void store_kept_state();
  void write_initial_state() { executor_.write_initial_state(); }

 private:
  void run_unwatched(std::span<const Tensor> inputs, const OutputProvider& provide);
  void take_inputs(std::span<const Tensor> inputs);
  Tensor ask_for_output(size_t index, const OutputProvider& provide) const;
  bool can_write_directly(size_t output) const;
  /// A row-major tensor like `x`, in `block`.
  Tensor place_like(const Tensor& x, runtime::Block& block) const;
  void copy(const Tensor& from, const Tensor& to) const;

  const Signature& signature_;
  runtime::Environment& environment_;
  os::LimitedMemory& memory_;
  ModelMutex& mutex_;
  /// Of the weights, or null if they are in memory.
  const os::Mapping* mapping_;
  std::chrono::steady_clock::time_point last_start_;
  runtime::Executor executor_;
  std::vector<Tensor> given_;         ///< The inputs as the caller gave them.
  std::vector<Tensor> inputs_;        ///< As the executor sees them.
  std::vector<Tensor> destinations_;  ///< As the caller gave them.
  std::vector<Tensor> outputs_;       ///< As the executor sees them.
  std::vector<runtime::Block> staged_inputs_;
  std::vector<runtime::Block> staged_outputs_;
  std::vector<runtime::Block> own_outputs_;
  std::vector<runtime::Block> outgrown_outputs_;
};

}  // namespace rushlight::host

#pragma once

#include "runtime/c_model.h"
#include "runtime/executor.h"

namespace rushlight::runtime {

/// A model that lives in one stretch of memory, at whose start it stands itself.
class StaticModel final : public rushlight_model {
 public:
  /// The weights are not verified. `needed` becomes the size of the arena that it takes, or after a lack of
  /// memory a larger size that it takes at least.
  static Status load(const format::Container& container, std::span<std::byte> arena,
                     std::span<const Delegate* const> delegates, StaticModel*& model, int64_t& needed);

  const format::Container& container() const override { return container_; }
  Environment& environment() override { return environment_; }
  rushlight_status run(size_t method, std::span<const rushlight_tensor> inputs,
                       std::span<rushlight_tensor> outputs, rushlight_error* error) override;
  void reset() override;
  void cancel() override { environment_.cancelled = true; }
  void destroy() override;

 private:
  StaticModel(const format::Container& container, const FixedMemory& memory)
      : container_(container), memory_(memory) {}

  Status load_methods();
  Status run(Executor& executor, std::span<const rushlight_tensor> inputs,
             std::span<rushlight_tensor> outputs);

  format::Container container_;
  FixedMemory memory_;
  Environment environment_;
  Block state_;
  std::span<Executor> executors_;
  std::span<Tensor> inputs_;
};

}  // namespace rushlight::runtime

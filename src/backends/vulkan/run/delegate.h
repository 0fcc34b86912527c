#pragma once

#include "backends/vulkan/run/device.h"
#include "backends/vulkan/run/workload.h"
#include "rushlight/delegate.h"

namespace rushlight::vulkan {

/// A payload on a device.
class Loaded {
 public:
  virtual ~Loaded() = default;
  virtual void run(const DelegateCall& call) = 0;
  virtual void store_state(const DelegateCall& /*call*/) {}
};

/// Throws unless the workload's inputs and outputs are those of the call.
std::unique_ptr<Loaded> load_workload(std::shared_ptr<Device> device, Workload workload,
                                      const DelegateCall& call);

/// The delegate for a kind of payload. Its functions may throw.
class GpuDelegate final : public Delegate {
 public:
  constexpr GpuDelegate(std::string_view name, void (*check_machine)(),
                        std::unique_ptr<Loaded> (*load)(const DelegateCall&))
      : name_(name), check_machine_(check_machine), load_(load) {}

  std::string_view name() const override { return name_; }
  Status availability() const override;
  Status init(DelegateCall& call) const override;
  Status run(const DelegateCall& call) const override;
  void destroy(const DelegateCall& call) const override;
  bool has_sizes_and_state() const override { return true; }
  Status store_state(const DelegateCall& call) const override;

 private:
  std::string_view name_;
  void (*check_machine_)();
  std::unique_ptr<Loaded> (*load_)(const DelegateCall&);
};

}  // namespace rushlight::vulkan

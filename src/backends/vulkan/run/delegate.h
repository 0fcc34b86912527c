#pragma once

#include "backends/vulkan/run/device.h"
#include "backends/vulkan/run/workload.h"
#include "rushlight/delegate.h"

namespace rushlight::vulkan {

/// The delegate for a kind of payload.
class WorkloadDelegate final : public Delegate {
 public:
  using Reader = Workload (*)(std::span<const std::byte> payload);

  /// `open` gives the device, or throws with the reason that there is none.
  constexpr WorkloadDelegate(std::string_view name, Reader read, std::shared_ptr<Device> (*open)())
      : name_(name), read_(read), open_(open) {}

  std::string_view name() const override { return name_; }
  Status availability() const override;
  Status init(DelegateCall& call) const override;
  Status run(const DelegateCall& call) const override;
  void destroy(const DelegateCall& call) const override;

 private:
  std::string_view name_;
  Reader read_;
  std::shared_ptr<Device> (*open_)();
};

}  // namespace rushlight::vulkan

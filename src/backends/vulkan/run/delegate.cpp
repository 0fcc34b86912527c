#include "backends/vulkan/run/delegate.h"

#include "backends/vulkan/run/executor.h"
#include "base/throw.h"

namespace rushlight {
namespace vulkan {

Status WorkloadDelegate::availability() const { return without_throwing(open_); }

Status WorkloadDelegate::init(DelegateCall& call) const {
  return without_throwing([&] { call.handle = new Executor(open_(), read_(call.payload), call); });
}

Status WorkloadDelegate::run(const DelegateCall& call) const {
  return without_throwing([&] { static_cast<Executor*>(call.handle)->run(call); });
}

void WorkloadDelegate::destroy(const DelegateCall& call) const { delete static_cast<Executor*>(call.handle); }

}  // namespace vulkan

const Delegate& vulkan_delegate() {
  static constinit const vulkan::WorkloadDelegate kDelegate("vulkan", vulkan::read_shaders,
                                                            [] { return vulkan::Device::open(false); });
  return kDelegate;
}

}  // namespace rushlight

#include "backends/vulkan/run/delegate.h"

#include "backends/vgf/run/decode.h"

namespace rushlight {

const Delegate& vgf_delegate() {
  static constinit const vulkan::WorkloadDelegate kDelegate("vgf", vgf::decode, [] {
    if (!vgf::has_decoder()) vgf::decode({});
    return vulkan::Device::open(true);
  });
  return kDelegate;
}

}  // namespace rushlight

#include "backends/vulkan/run/delegate.h"

#include "backends/vgf/run/decode.h"

namespace rushlight {

const Delegate& vgf_delegate() {
  static constinit const vulkan::WorkloadDelegate kDelegate("vgf", vgf::decode, [] {
    vgf::require_decoder();
    return vulkan::Device::open(true);
  });
  return kDelegate;
}

}  // namespace rushlight

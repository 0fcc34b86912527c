#include "backends/vulkan/run/delegate.h"

#include "backends/vgf/run/decode.h"
#include "backends/vgf/run/emulation.h"

namespace rushlight {
namespace {

std::shared_ptr<vulkan::Device> open(std::string_view gpu) {
  vgf::require_decoder();
  return vulkan::Device::open_for_graphs(gpu, vulkan::loader_with_emulation);
}

}  // namespace

const Delegate& vgf_delegate() {
  static constinit const vulkan::GpuDelegate kDelegate(
      "vgf", [] { open({}); },
      [](const DelegateCall& call) {
        return vulkan::load_workload(open(call.gpu), vgf::decode(call.payload), call);
      });
  return kDelegate;
}

}  // namespace rushlight

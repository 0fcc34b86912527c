#pragma once

#include <map>

#include "backends/vulkan/run/storage.h"
#include "rushlight/delegate.h"

namespace rushlight::vulkan {

/// Throws if a segment exceeds the limits of the device, which a driver need not check.
void check_limits(const Device& device, const Workload& workload);

/// A workload on a device, with its commands recorded once.
class Executor {
 public:
  /// Throws unless the workload's inputs and outputs are those of the call.
  Executor(std::shared_ptr<Device> device, Workload workload, const DelegateCall& call);

  void run(const DelegateCall& call);

 private:
  Storage& storage_of(uint32_t resource) { return storages_.at(workload_.resources[resource].storage); }
  const Storage::View& view_of(uint32_t resource) {
    return storage_of(resource).view_of(workload_.resources[resource]);
  }

  void make_storages();
  void record(const Segment& segment);
  VkPipelineLayout record_bindings(const Segment& segment);
  void record_shader(const Segment& segment, VkShaderModule code, VkPipelineLayout layout);
  void record_graph(const Segment& segment, VkShaderModule code, VkPipelineLayout layout);
  VkDataGraphPipelineSessionARM make_graph_state(VkPipeline pipeline);

  std::shared_ptr<Device> device_;
  Workload workload_;
  std::map<int64_t, Storage> storages_;
  Objects objects_;
  VkCommandBuffer commands_ = nullptr;
  VkFence fence_{};
};

}  // namespace rushlight::vulkan

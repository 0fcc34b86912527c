#pragma once

#include <map>

#include "backends/vulkan/run/spirv_module.h"
#include "backends/vulkan/run/storage.h"
#include "rushlight/tensor.h"

namespace rushlight::vulkan {

/// These throw if the device's limits are exceeded, which a driver need not check.
void check_limits(const Device& device, const Workload& workload);
void check_limits(const Device& device, const SpirvModule& code, std::string_view entry_point);

/// Records a workload once, and owns what those commands use.
class Executor {
 public:
  /// Throws unless the workload's inputs and outputs are like these tensors.
  Executor(Device& device, Workload workload, std::span<const Tensor* const> inputs,
           std::span<const Tensor* const> outputs, bool maps_ports);

  void record(VkCommandBuffer commands);

  const Storage& input(size_t index) { return storage_of(workload_.inputs[index]); }
  const Storage& output(size_t index) { return storage_of(workload_.outputs[index]); }

 private:
  Storage& storage_of(uint32_t resource) { return storages_.at(workload_.resources[resource].storage); }
  const Storage::View& view_of(uint32_t resource) {
    return storage_of(resource).view_of(workload_.resources[resource]);
  }

  void make_storages(bool maps_ports);
  void record(const Segment& segment);
  VkPipelineLayout record_bindings(const Segment& segment);
  void record_shader(const Segment& segment, VkShaderModule code, VkPipelineLayout layout);
  void record_graph(const Segment& segment, VkShaderModule code, VkPipelineLayout layout);
  VkDataGraphPipelineSessionARM make_graph_state(VkPipeline pipeline);

  Device& device_;
  Workload workload_;
  std::map<int64_t, Storage> storages_;
  Objects objects_;
  VkCommandBuffer commands_ = nullptr;
};

}  // namespace rushlight::vulkan

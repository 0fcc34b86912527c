#pragma once

#include <filesystem>
#include <map>

#include "backends/vulkan/run/device.h"

namespace rushlight::vulkan {

/// The pipelines of one partition. What the driver makes of them is kept in a file, for later starts.
class Pipelines {
 public:
  struct Pipeline {
    VkPipeline handle;
    VkPipelineLayout layout;
    VkDescriptorSetLayout bindings;
  };

  /// `identity` tells this partition from others.
  Pipelines(Device& device, uint64_t identity);

  /// Why the device cannot run this SPIR-V, or empty.
  const std::string& obstacle(std::span<const std::byte> code, int64_t bindings);
  const Pipeline& get(std::span<const std::byte> code, int64_t bindings);
  /// A file that cannot be written only costs time.
  void save();

 private:
  using Key = std::tuple<const std::byte*, size_t, int64_t>;

  Pipeline layouts_for(int64_t bindings);

  Objects objects_;
  std::filesystem::path path_;
  VkPipelineCache cache_;
  size_t saved_bytes_ = 0;
  std::map<int64_t, Pipeline> layouts_;
  std::map<Key, std::string> obstacles_;
  std::map<Key, Pipeline> pipelines_;
};

}  // namespace rushlight::vulkan

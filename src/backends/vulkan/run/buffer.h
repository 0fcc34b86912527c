#pragma once

#include "backends/vulkan/run/device.h"

namespace rushlight::vulkan {

/// Some bytes of a buffer.
using Range = VkDescriptorBufferInfo;

void record_copy(const Device& device, VkCommandBuffer commands, const Range& from, const Range& to);

/// Memory that shaders can bind. It starts with any content.
class Buffer {
 public:
  /// It is mapped if it is `for_host`, or if the device shares the host's memory.
  Buffer(Device& device, int64_t bytes, bool for_host);

  int64_t bytes() const { return bytes_; }
  Range range(int64_t offset, int64_t bytes) const {
    return {handle_, static_cast<VkDeviceSize>(offset), static_cast<VkDeviceSize>(bytes)};
  }

  /// These two wait until they are done. No commands that use the buffer may be running.
  void write(int64_t offset, std::span<const std::byte> content) const;
  void read(int64_t offset, std::span<std::byte> content) const;

 private:
  Objects objects_;
  int64_t bytes_;
  VkBuffer handle_;
  std::byte* mapped_ = nullptr;
};

}  // namespace rushlight::vulkan

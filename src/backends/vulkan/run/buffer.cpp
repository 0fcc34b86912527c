#include "backends/vulkan/run/buffer.h"

#include <algorithm>

namespace rushlight::vulkan {
namespace {

constexpr int64_t kStagingBytes = 32 << 20;

void copy_now(Device& device, const Range& from, const Range& to) {
  Commands commands(device);
  record_copy(device, commands.current(), from, to);
  record_barrier(device, commands.current());
  commands.cut();
  commands.run();
}

}  // namespace

void record_copy(const Device& device, VkCommandBuffer commands, const Range& from, const Range& to) {
  const VkBufferCopy region{from.offset, to.offset, std::min(from.range, to.range)};
  if (region.size > 0) RL_VK(device, vkCmdCopyBuffer)(commands, from.buffer, to.buffer, 1, &region);
}

Buffer::Buffer(Device& device, int64_t bytes, bool for_host)
    : objects_(device), bytes_(bytes), handle_(objects_.make_buffer(std::max<int64_t>(bytes, 1))) {
  VkMemoryRequirements needs;
  RL_VK(device, vkGetBufferMemoryRequirements)(device.handle, handle_, &needs);
  const Memory use = for_host ? Memory::kHost : device.shares_memory() ? Memory::kShared : Memory::kDevice;
  VkDeviceMemory memory = objects_.allocate(needs, use);
  RL_VK_CHECKED(device, vkBindBufferMemory, handle_, memory, 0);
  void* address = nullptr;
  if (use != Memory::kDevice) RL_VK_CHECKED(device, vkMapMemory, memory, 0, VK_WHOLE_SIZE, 0, &address);
  mapped_ = static_cast<std::byte*>(address);
}

void Buffer::write(int64_t offset, std::span<const std::byte> content) const {
  if (mapped_ != nullptr) return static_cast<void>(std::ranges::copy(content, mapped_ + offset));
  const Buffer staging(objects_.device, std::min<int64_t>(std::ssize(content), kStagingBytes), true);
  for (int64_t done = 0; done < std::ssize(content); done += staging.bytes_) {
    const int64_t count = std::min<int64_t>(staging.bytes_, std::ssize(content) - done);
    std::copy_n(content.data() + done, count, staging.mapped_);
    copy_now(objects_.device, staging.range(0, count), range(offset + done, count));
  }
}

void Buffer::read(int64_t offset, std::span<std::byte> content) const {
  if (mapped_ != nullptr)
    return static_cast<void>(std::copy_n(mapped_ + offset, content.size(), content.data()));
  const Buffer staging(objects_.device, std::min<int64_t>(std::ssize(content), kStagingBytes), true);
  for (int64_t done = 0; done < std::ssize(content); done += staging.bytes_) {
    const int64_t count = std::min<int64_t>(staging.bytes_, std::ssize(content) - done);
    copy_now(objects_.device, range(offset + done, count), staging.range(0, count));
    std::copy_n(staging.mapped_, count, content.data() + done);
  }
}

}  // namespace rushlight::vulkan

#pragma once

#include <deque>

#include "backends/vulkan/run/device.h"
#include "backends/vulkan/run/workload.h"

namespace rushlight::vulkan {

VkTensorDescriptionARM describe_tensor(const Resource& resource);

/// The device's objects for resources that hold the same elements.
///
/// Buffers and tensors lie on one piece of packed memory. An image lies under its tensors, which then take
/// its padded rows. Only an image that meets a buffer, the host or another shape needs copies.
class Storage {
 public:
  /// What a descriptor needs, by the type of the resource.
  struct View {
    const Resource* resource;
    VkDescriptorBufferInfo buffer;
    VkDescriptorImageInfo image;
    VkTensorViewARM tensor;
    VkTensorDescriptionARM description;
    std::vector<int64_t> strides;
  };

  Storage(Objects& objects, const std::vector<const Resource*>& resources, bool is_port);

  const View& view_of(const Resource& resource) const;
  /// The packed elements of a port.
  std::byte* mapped() const { return mapped_; }
  const VkDescriptorBufferInfo& packed() const { return views_[0].buffer; }

  /// These follow the order of the commands.
  void record_start(VkCommandBuffer commands) const;
  void record_read(VkCommandBuffer commands, const Resource& resource);
  void record_packing(VkCommandBuffer commands);
  void note_write(const Resource& resource);

 private:
  struct Image {
    VkFormat format;
    VkExtent3D extent;
    VkImageUsageFlags usage = VK_IMAGE_USAGE_TRANSFER_SRC_BIT | VK_IMAGE_USAGE_TRANSFER_DST_BIT;
    VkFormatFeatureFlags features = 0;
    VkImage handle{};
    bool is_current = false;
  };

  Image& image_of(const Resource& resource);
  bool can_share_rows() const;
  VkMemoryRequirements make_image(Image& image, VkImageTiling tiling);
  void take_rows_of(const Image& image);
  /// Under the tensors, and under the buffer or else the one image.
  void make_memory(VkMemoryRequirements needs, bool for_host);
  void make_image_view(View& view);

  Objects& objects_;
  const Device& device_;
  std::deque<View> views_;
  std::deque<Image> images_;
  VkBuffer buffer_{};
  std::byte* mapped_ = nullptr;
  bool is_packed_current_ = true;
};

}  // namespace rushlight::vulkan

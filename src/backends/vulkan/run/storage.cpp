#include "backends/vulkan/run/storage.h"

#include <algorithm>

#include "base/throw.h"

namespace rushlight::vulkan {
namespace {

constexpr VkImageSubresourceRange kWholeImage{VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, 1};
constexpr VkAccessFlags kAnyAccess = VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT;

bool is_tensor(const Storage::View& view) { return view.resource->type == VK_DESCRIPTOR_TYPE_TENSOR_ARM; }

VkBufferImageCopy whole(VkExtent3D extent) {
  return {.imageSubresource = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 0, 1}, .imageExtent = extent};
}

VkFormatFeatureFlags features_for(const Resource& image) {
  if (image.type == VK_DESCRIPTOR_TYPE_STORAGE_IMAGE) return VK_FORMAT_FEATURE_STORAGE_IMAGE_BIT;
  const bool blends =
      image.sampler.min_filter == VK_FILTER_LINEAR || image.sampler.mag_filter == VK_FILTER_LINEAR;
  return VK_FORMAT_FEATURE_SAMPLED_IMAGE_BIT |
         (blends ? VK_FORMAT_FEATURE_SAMPLED_IMAGE_FILTER_LINEAR_BIT : 0);
}

}  // namespace

VkTensorDescriptionARM describe_tensor(const Resource& resource) {
  return {.sType = VK_STRUCTURE_TYPE_TENSOR_DESCRIPTION_ARM,
          .tiling = VK_TENSOR_TILING_LINEAR_ARM,
          .format = resource.format,
          .dimensionCount = static_cast<uint32_t>(resource.shape.size()),
          .pDimensions = resource.shape.data(),
          .usage = VK_TENSOR_USAGE_SHADER_BIT_ARM | VK_TENSOR_USAGE_DATA_GRAPH_BIT_ARM};
}

Storage::Storage(Objects& objects, const std::vector<const Resource*>& resources, bool is_port)
    : objects_(objects), device_(objects.device) {
  const auto bytes = static_cast<VkDeviceSize>(resources[0]->bytes());
  std::span<const std::byte> data;
  for (const Resource* resource : resources) {
    if (resource->bytes() != bytes)
      malformed("resources of {} and {} bytes share their elements", bytes, resource->bytes());
    if (resource->type == VK_DESCRIPTOR_TYPE_STORAGE_BUFFER &&
        bytes > device_.properties.limits.maxStorageBufferRange)
      unsupported("a buffer has {} bytes, and this GPU allows {}", bytes,
                  device_.properties.limits.maxStorageBufferRange);
    views_.push_back({.resource = resource, .description = describe_tensor(*resource)});
    if (!resource->data.empty()) data = resource->data;
    if (!resource->is_image()) continue;
    Image& image = image_of(*resource);
    image.usage |= resource->type == VK_DESCRIPTOR_TYPE_STORAGE_IMAGE ? VK_IMAGE_USAGE_STORAGE_BIT
                                                                      : VK_IMAGE_USAGE_SAMPLED_BIT;
    image.features |= features_for(*resource);
  }

  const bool for_host = is_port || !data.empty();
  if (!for_host && can_share_rows()) {
    const bool has_tensors = std::ranges::any_of(views_, is_tensor);
    const VkMemoryRequirements needs =
        make_image(images_[0], has_tensors ? VK_IMAGE_TILING_LINEAR : VK_IMAGE_TILING_OPTIMAL);
    if (has_tensors) take_rows_of(images_[0]);
    make_memory(needs, false);
  } else {
    buffer_ = objects.make_buffer(bytes);
    VkMemoryRequirements needs;
    RL_VK(device_, vkGetBufferMemoryRequirements)(device_.handle, buffer_, &needs);
    make_memory(needs, for_host);
    if (for_host) std::fill(std::ranges::copy(data, mapped_).out, mapped_ + bytes, std::byte{0});
    for (Image& image : images_) {
      VkDeviceMemory memory = objects.allocate(make_image(image, VK_IMAGE_TILING_OPTIMAL), Memory::kDevice);
      RL_VK_CHECKED(device_, vkBindImageMemory, image.handle, memory, 0);
    }
  }
  for (View& view : views_) {
    view.buffer = {buffer_, 0, bytes};
    if (view.resource->is_image()) make_image_view(view);
  }
}

Storage::Image& Storage::image_of(const Resource& resource) {
  const auto end = resource.shape.end();
  if (std::max(end[-2], end[-3]) > device_.properties.limits.maxImageDimension2D)
    unsupported("an image is {} by {}, and this GPU allows {} each way", end[-3], end[-2],
                device_.properties.limits.maxImageDimension2D);
  const VkExtent3D extent{static_cast<uint32_t>(end[-2]), static_cast<uint32_t>(end[-3]), 1};
  for (Image& image : images_) {
    if (image.format == resource.format && image.extent.width == extent.width) return image;
  }
  return images_.emplace_back(Image{resource.format, extent});
}

bool Storage::can_share_rows() const {
  if (images_.size() != 1) return false;
  const Image& image = images_[0];
  const Format& format = Format::of(image.format);
  const std::array<int64_t, 3> sizes{image.extent.height, image.extent.width, format.channels};
  const bool may_be_linear =
      (device_.support_of(image.format).linearTilingFeatures & image.features) == image.features;
  return std::ranges::all_of(views_, [&](const View& view) {
    const std::vector<int64_t>& shape = view.resource->shape;
    return view.resource->is_image() || (is_tensor(view) && may_be_linear && shape.size() >= 3 &&
                                         std::equal(sizes.begin(), sizes.end(), shape.end() - 3));
  });
}

VkMemoryRequirements Storage::make_image(Image& image, VkImageTiling tiling) {
  if (tiling == VK_IMAGE_TILING_OPTIMAL &&
      (device_.support_of(image.format).optimalTilingFeatures & image.features) != image.features)
    unsupported(
        "this GPU cannot store, sample or filter images of {} as a shader asks; use another format or a "
        "buffer",
        Format::of(image.format).name);
  image.handle =
      objects_.make<VkImage>("Image", VkImageCreateInfo{.sType = VK_STRUCTURE_TYPE_IMAGE_CREATE_INFO,
                                                        .imageType = VK_IMAGE_TYPE_2D,
                                                        .format = image.format,
                                                        .extent = image.extent,
                                                        .mipLevels = 1,
                                                        .arrayLayers = 1,
                                                        .samples = VK_SAMPLE_COUNT_1_BIT,
                                                        .tiling = tiling,
                                                        .usage = image.usage});
  VkMemoryRequirements needs;
  RL_VK(device_, vkGetImageMemoryRequirements)(device_.handle, image.handle, &needs);
  return needs;
}

void Storage::take_rows_of(const Image& image) {
  const VkImageSubresource whole_image{VK_IMAGE_ASPECT_COLOR_BIT};
  VkSubresourceLayout layout;
  RL_VK(device_, vkGetImageSubresourceLayout)(device_.handle, image.handle, &whole_image, &layout);
  if (layout.offset != 0) unsupported("this GPU starts an image inside its memory, where no tensor can");
  const Format& format = Format::of(image.format);
  const auto row = static_cast<int64_t>(layout.rowPitch);
  for (View& view : views_) {
    view.strides.assign(view.resource->shape.size() - 3, row * image.extent.height);
    view.strides.insert(view.strides.end(),
                        {row, int64_t{format.channels} * format.channel_bytes, format.channel_bytes});
    view.description.pStrides = view.strides.data();
  }
}

void Storage::make_memory(VkMemoryRequirements needs, bool for_host) {
  std::vector<std::pair<View*, VkTensorARM>> tensors;
  for (View& view : views_) {
    if (!is_tensor(view)) continue;
    const VkTensorMemoryRequirementsInfoARM info{
        VK_STRUCTURE_TYPE_TENSOR_MEMORY_REQUIREMENTS_INFO_ARM, nullptr,
        objects_.make<VkTensorARM>("TensorARM",
                                   VkTensorCreateInfoARM{.sType = VK_STRUCTURE_TYPE_TENSOR_CREATE_INFO_ARM,
                                                         .pDescription = &view.description})};
    VkMemoryRequirements2 more{VK_STRUCTURE_TYPE_MEMORY_REQUIREMENTS_2};
    RL_VK(device_, vkGetTensorMemoryRequirementsARM)(device_.handle, &info, &more);
    needs.size = std::max(needs.size, more.memoryRequirements.size);
    needs.memoryTypeBits &= more.memoryRequirements.memoryTypeBits;
    tensors.emplace_back(&view, info.tensor);
  }
  VkDeviceMemory memory = objects_.allocate(needs, for_host ? Memory::kHost : Memory::kDevice);
  check(buffer_ != VK_NULL_HANDLE
            ? RL_VK(device_, vkBindBufferMemory)(device_.handle, buffer_, memory, 0)
            : RL_VK(device_, vkBindImageMemory)(device_.handle, images_[0].handle, memory, 0),
        "binding memory");
  for (const auto& [view, tensor] : tensors) {
    const VkBindTensorMemoryInfoARM info{VK_STRUCTURE_TYPE_BIND_TENSOR_MEMORY_INFO_ARM, nullptr, tensor,
                                         memory};
    RL_VK_CHECKED(device_, vkBindTensorMemoryARM, 1, &info);
    view->tensor = objects_.make<VkTensorViewARM>(
        "TensorViewARM", VkTensorViewCreateInfoARM{.sType = VK_STRUCTURE_TYPE_TENSOR_VIEW_CREATE_INFO_ARM,
                                                   .tensor = tensor,
                                                   .format = view->resource->format});
  }
  void* address = nullptr;
  if (for_host) RL_VK_CHECKED(device_, vkMapMemory, memory, 0, VK_WHOLE_SIZE, 0, &address);
  mapped_ = static_cast<std::byte*>(address);
}

void Storage::make_image_view(View& view) {
  const Resource& resource = *view.resource;
  view.image.imageLayout = VK_IMAGE_LAYOUT_GENERAL;
  view.image.imageView = objects_.make<VkImageView>(
      "ImageView", VkImageViewCreateInfo{.sType = VK_STRUCTURE_TYPE_IMAGE_VIEW_CREATE_INFO,
                                         .image = image_of(resource).handle,
                                         .viewType = VK_IMAGE_VIEW_TYPE_2D,
                                         .format = resource.format,
                                         .subresourceRange = kWholeImage});
  if (resource.type == VK_DESCRIPTOR_TYPE_STORAGE_IMAGE) return;
  const Sampler& sampler = resource.sampler;
  view.image.sampler = objects_.make<VkSampler>(
      "Sampler", VkSamplerCreateInfo{.sType = VK_STRUCTURE_TYPE_SAMPLER_CREATE_INFO,
                                     .magFilter = sampler.mag_filter,
                                     .minFilter = sampler.min_filter,
                                     .addressModeU = sampler.address_u,
                                     .addressModeV = sampler.address_v,
                                     .addressModeW = VK_SAMPLER_ADDRESS_MODE_CLAMP_TO_EDGE,
                                     .borderColor = sampler.border});
}

const Storage::View& Storage::view_of(const Resource& resource) const {
  return *std::ranges::find(views_, &resource, &View::resource);
}

void Storage::record_start(VkCommandBuffer commands) const {
  const auto record = RL_VK(device_, vkCmdPipelineBarrier);
  for (const Image& image : images_) {
    const VkImageMemoryBarrier barrier{.sType = VK_STRUCTURE_TYPE_IMAGE_MEMORY_BARRIER,
                                       .dstAccessMask = kAnyAccess,
                                       .oldLayout = VK_IMAGE_LAYOUT_UNDEFINED,
                                       .newLayout = VK_IMAGE_LAYOUT_GENERAL,
                                       .srcQueueFamilyIndex = VK_QUEUE_FAMILY_IGNORED,
                                       .dstQueueFamilyIndex = VK_QUEUE_FAMILY_IGNORED,
                                       .image = image.handle,
                                       .subresourceRange = kWholeImage};
    record(commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, 0, 0, nullptr, 0,
           nullptr, 1, &barrier);
  }
}

void Storage::record_read(VkCommandBuffer commands, const Resource& resource) {
  if (buffer_ == VK_NULL_HANDLE || (resource.is_image() && image_of(resource).is_current)) return;
  record_packing(commands);
  if (!resource.is_image()) return;
  Image& image = image_of(resource);
  const VkBufferImageCopy region = whole(image.extent);
  RL_VK(device_, vkCmdCopyBufferToImage)
  (commands, buffer_, image.handle, VK_IMAGE_LAYOUT_GENERAL, 1, &region);
  record_barrier(device_, commands);
  image.is_current = true;
}

void Storage::record_packing(VkCommandBuffer commands) {
  if (is_packed_current_) return;
  const Image& image = *std::ranges::find(images_, true, &Image::is_current);
  const VkBufferImageCopy region = whole(image.extent);
  RL_VK(device_, vkCmdCopyImageToBuffer)
  (commands, image.handle, VK_IMAGE_LAYOUT_GENERAL, buffer_, 1, &region);
  record_barrier(device_, commands);
  is_packed_current_ = true;
}

void Storage::note_write(const Resource& resource) {
  is_packed_current_ = !resource.is_image();
  for (Image& image : images_) image.is_current = false;
  if (resource.is_image()) image_of(resource).is_current = true;
}

}  // namespace rushlight::vulkan

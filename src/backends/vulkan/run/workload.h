#pragma once

// What a device is to run: shaders and graphs in order, and the resources between them.

#include <array>
#include <span>
#include <string>
#include <vector>

#include "backends/vulkan/run/api.h"

namespace rushlight::vulkan {

struct Format {
  enum Number : uint8_t { kFloat, kSigned, kUnsigned, kSignedFraction, kUnsignedFraction, kBool };

  VkFormat code;
  std::string_view name;
  int channels;
  int channel_bytes;
  Number number;

  static std::span<const Format> all();
  /// Throws if it is none of those.
  static const Format& of(VkFormat code);
};

struct Sampler {
  VkFilter min_filter = VK_FILTER_NEAREST;
  VkFilter mag_filter = VK_FILTER_NEAREST;
  VkSamplerAddressMode address_u = VK_SAMPLER_ADDRESS_MODE_CLAMP_TO_EDGE;
  VkSamplerAddressMode address_v = VK_SAMPLER_ADDRESS_MODE_CLAMP_TO_EDGE;
  VkBorderColor border = VK_BORDER_COLOR_FLOAT_TRANSPARENT_BLACK;
};

/// One way to see some elements: as a buffer, a tensor or an image.
struct Resource {
  VkDescriptorType type;
  VkFormat format;
  std::vector<int64_t> shape;  ///< That of an image ends in its height, width and channels.
  Sampler sampler;
  /// Resources with the same number hold the same elements.
  int64_t storage = 0;
  std::span<const std::byte> data;  ///< Of a constant.

  bool is_image() const {
    return type == VK_DESCRIPTOR_TYPE_STORAGE_IMAGE || type == VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER;
  }
  int64_t bytes() const;
};

struct Binding {
  uint32_t set;
  uint32_t number;
  uint32_t resource;
  bool is_written;
};

/// A compute shader, or a graph of VK_ARM_data_graph.
struct Segment {
  bool is_graph = false;
  std::span<const std::byte> code;  ///< SPIR-V.
  std::string entry_point;
  std::vector<Binding> bindings;
  std::array<uint32_t, 3> groups = {1, 1, 1};
  /// A graph's weights, by its numbers for them.
  std::vector<std::pair<uint32_t, Resource>> constants;
};

/// It points into the payload that it was read from.
struct Workload {
  std::vector<Resource> resources;
  std::vector<Segment> segments;
  std::vector<uint32_t> inputs;
  std::vector<uint32_t> outputs;
  /// If the payload has them.
  std::vector<std::string> input_names;
  std::vector<std::string> output_names;

  /// Throws if a position or a size in it is out of range.
  void check() const;
};

/// For numbers from a file: a negative one is beyond what Vulkan's enumerations can hold.
void check_codes(int32_t descriptor_type, int32_t format);

/// A payload of `format/shaders.fbs`, which has no graphs.
Workload read_shaders(std::span<const std::byte> payload);

}  // namespace rushlight::vulkan

#pragma once

#include "backends/vulkan/compile/spirv.h"
#include "ir/graph.h"

namespace rushlight::vulkan {

inline constexpr std::string_view kShaderDomain = "com.arm.VulkanCustomShader";

/// One run of a shader: the payload of a `tosa_custom` node in that domain.
struct Dispatch {
  struct Operand {
    uint32_t set;
    uint32_t number;
    Resource resource;
  };

  std::string spirv;
  std::string entry_point;
  std::array<uint32_t, 3> groups;
  ir::List<Operand> inputs;
  ir::List<Operand> outputs;

  /// Throws `ErrorKind::kInput` unless the payload fits both the node's tensors and its own shader.
  static Dispatch of(const ir::Node& node);
  std::string payload() const;
};

/// The format in which a slot holds a tensor, whose channels are last if it is an image. Throws if the slot
/// cannot serve for it. `role` is such as "input 0".
const Format& format_for(const Slot& slot, const ir::Type& type, const std::string& role);

/// The number of one of Vulkan's enumerators, by a name such as "linear" or "VK_FILTER_LINEAR".
VkFilter filter_named(std::string_view name);
VkSamplerAddressMode address_mode_named(std::string_view name);
VkBorderColor border_color_named(std::string_view name, bool of_integers);

}  // namespace rushlight::vulkan

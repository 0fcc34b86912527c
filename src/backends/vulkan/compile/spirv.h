#pragma once

// Reads from a compute shader what it binds, and how it counts its invocations.

#include "backends/vulkan/run/spirv_module.h"
#include "backends/vulkan/run/workload.h"
#include "ir/list.h"

namespace rushlight::vulkan {

/// The type of a buffer's or an image's numbers.
struct Scalar {
  Format::Number number;
  int64_t bytes;
};

/// One binding of a shader.
struct Slot {
  uint32_t set;
  uint32_t number;
  VkDescriptorType type;
  bool may_read = true;
  bool may_write = true;
  /// Of an image, or of a buffer that is one array of numbers or vectors.
  std::optional<Scalar> scalar;
  int64_t lanes = 1;
  int64_t stride = 0;
  int64_t length = 0;                     ///< Unless it is left open.
  VkFormat format = VK_FORMAT_UNDEFINED;  ///< If a storage image states it.
};

struct Interface {
  ir::List<Slot> slots;  ///< By set, and then by number.
  std::array<int64_t, 3> local_size = {1, 1, 1};
  /// How many of x, y and z it is known to use.
  int64_t axes = 1;
  /// Whether it also passes on its position whole, and so may use more.
  bool may_use_more_axes = false;
};

class Spirv : public SpirvModule {
 public:
  using SpirvModule::SpirvModule;

  std::string bytes() const {
    return {reinterpret_cast<const char*>(words_.data()), words_.size() * sizeof(uint32_t)};
  }
  /// Changes the default of a specialization constant, so that every runtime gets the value.
  void specialize(uint32_t constant_id, double value);
  Interface reflect(std::string_view entry_point) const;

 private:
  std::optional<Scalar> scalar(uint32_t type) const;
  void describe_buffer(uint32_t block, Slot& slot) const;
  void describe_image(const Instruction& image, Slot& slot) const;
  std::optional<Slot> slot_of(const Instruction& variable) const;
  void find_axes(Interface& interface) const;
};

}  // namespace rushlight::vulkan

#pragma once

// Reads from a compute shader what it binds, and how it counts its invocations.

#include <map>
#include <optional>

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

/// Its functions throw `ErrorKind::kInput` on what is no SPIR-V.
class Spirv {
 public:
  static bool is_one(std::string_view bytes);
  explicit Spirv(std::string_view bytes);

  std::string bytes() const {
    return {reinterpret_cast<const char*>(words_.data()), words_.size() * sizeof(uint32_t)};
  }
  /// Changes the default of a specialization constant, so that every runtime gets the value.
  void specialize(uint32_t constant_id, double value);
  Interface reflect(std::string_view entry_point) const;

 private:
  /// A place among the words.
  struct Instruction {
    uint32_t op;
    size_t start;
    size_t operand_count;
  };

  uint32_t operand(const Instruction& instruction, size_t index) const;
  const Instruction& definition(uint32_t id) const;
  std::optional<uint32_t> decoration(uint32_t id, uint32_t kind) const;
  int64_t constant(uint32_t id) const;
  std::optional<Scalar> scalar(uint32_t type) const;
  void describe_buffer(uint32_t block, Slot& slot) const;
  void describe_image(const Instruction& image, Slot& slot) const;
  std::optional<Slot> slot_of(const Instruction& variable) const;
  void find_local_size(std::string_view entry_point, Interface& interface) const;
  void find_axes(Interface& interface) const;

  std::vector<uint32_t> words_;
  std::vector<Instruction> instructions_;
  std::map<uint32_t, Instruction> definitions_;  ///< Of types and constants.
  /// By target and kind. Those of a structure's first member count as the structure's.
  std::map<std::pair<uint32_t, uint32_t>, uint32_t> decorations_;
};

}  // namespace rushlight::vulkan

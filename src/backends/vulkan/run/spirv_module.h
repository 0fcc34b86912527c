#pragma once

// Reads from a compute shader what it asks of a device.

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

namespace rushlight::vulkan {

/// What a device can promise beyond Vulkan's minimum.
struct FloatControls {
  bool keeps_infinities = false;
  bool rounds_to_nearest = false;
};

/// Its functions throw `ErrorKind::kInput` on what is no SPIR-V.
class SpirvModule {
 public:
  static bool is_one(std::string_view bytes);
  explicit SpirvModule(std::string_view bytes);

  /// The minor number: 3 for SPIR-V 1.3.
  uint32_t version() const { return words_[1] >> 8 & 0xFF; }
  std::vector<uint32_t> capabilities() const;
  std::array<int64_t, 3> local_size(std::string_view entry_point) const;
  /// Of the variables that a group shares, each aligned as in a storage buffer.
  int64_t shared_bytes() const;
  /// The words of a module that asks for these, for its one entry point. It asks for rounding only if it has
  /// float16.
  std::vector<uint32_t> with_float_controls(FloatControls controls) const;

 protected:
  /// A place among the words.
  struct Instruction {
    uint32_t op;
    size_t start;
    size_t operand_count;
  };

  [[noreturn]] static void invalid(std::string_view why);
  uint32_t operand(const Instruction& instruction, size_t index) const;
  const Instruction& definition(uint32_t id) const;
  std::optional<uint32_t> decoration(uint32_t id, uint32_t kind) const;
  /// An integer, which may be worked out from specialization constants.
  int64_t constant(uint32_t id) const;
  /// Again, after the words of a constant have changed.
  void fold_constants();

  std::vector<uint32_t> words_;
  std::vector<Instruction> instructions_;
  std::map<uint32_t, Instruction> definitions_;  ///< Of types and constants.

 private:
  std::optional<uint32_t> folded(const Instruction& operation) const;

  /// By target and kind. Those of a structure's first member count as the structure's.
  std::map<std::pair<uint32_t, uint32_t>, uint32_t> decorations_;
  std::map<uint32_t, uint32_t> constants_;
};

}  // namespace rushlight::vulkan

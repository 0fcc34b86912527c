#pragma once

// What a device offers beyond Vulkan's minimum. All of it is enabled, and a shader that needs more is
// refused.

#include <array>
#include <list>
#include <set>

#include "backends/vulkan/run/loader.h"
#include "backends/vulkan/run/spirv_module.h"

namespace rushlight::vulkan {

class Instance;

/// Debian's header for SPIR-V lacks it.
inline constexpr uint32_t kCapabilityCooperativeMatrix = 6022;

/// Whether the driver runs graphs without Arm's emulation layer.
bool has_own_graphs(const Instance& instance, VkPhysicalDevice physical);

class Features {
 public:
  Features(const Instance& instance, VkPhysicalDevice physical, bool with_graphs);
  Features(const Features&) = delete;
  Features& operator=(const Features&) = delete;
  ~Features() = default;

  /// These two go to `vkCreateDevice`.
  const void* chain() const { return &chain_.front(); }
  const std::vector<const char*>& extensions() const { return extensions_; }

  /// The minor number of the newest SPIR-V that the device reads.
  uint32_t spirv_version() const;
  /// Throws, naming the feature that is missing, unless a shader may declare this capability of SPIR-V's.
  void require(uint32_t capability) const;
  /// Whether its largest subgroups have this size, and multiply square matrices of this side from float16
  /// into float32.
  bool has_matrices(int64_t side, int64_t subgroup_size) const {
    return subgroup_size == subgroup_size_ && matrix_sides_.contains(side);
  }

  FloatControls float_controls;

 private:
  /// Every structure of features is a header and some flags, so all that a device reports can be asked back
  /// without knowing their names.
  struct Flags {
    VkStructureType type;
    void* next;
    std::array<uint32_t, 64> words;
  };

  void ask_for(int type);
  void find_matrices(const Instance& instance, VkPhysicalDevice physical);

  uint32_t version_;
  std::list<Flags> chain_;
  std::vector<const char*> extensions_;
  std::set<uint32_t> capabilities_;
  int64_t subgroup_size_ = 0;
  std::set<int64_t> matrix_sides_;
};

}  // namespace rushlight::vulkan

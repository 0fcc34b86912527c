#pragma once

#include <bit>

#include "base/status.h"

namespace rushlight::plan {
struct Plan;
}
namespace rushlight::pte {
struct Program;
}

namespace rushlight::format {

static_assert(std::endian::native == std::endian::little, "files are read in place");

inline constexpr std::string_view kBackendName = "RushlightBackend";
inline constexpr std::string_view kWeightsName = "rushlight/weights";
inline constexpr uint32_t kPlanVersion = 1;

/// What ExecuTorch's container has at byte 8, if it has segments.
struct ExtendedHeader {
  static constexpr size_t kPosition = 8;
  static constexpr std::array<char, 4> kMagic = {'e', 'h', '0', '0'};

  std::array<char, 4> magic = kMagic;
  uint32_t length = 32;
  uint64_t program_bytes = 0;
  uint64_t segments_start = 0;
  uint64_t segments_bytes = 0;
};

/// A checked view of a `.pte` file in which each method is one of our plans.
class Container {
 public:
  /// `file` must be aligned to `kAlignment`, and outlive this view.
  Status open(std::span<const std::byte> file);

  size_t method_count() const;
  std::string_view method_name(size_t method) const;
  /// It has passed `open_plan` and `verify_plan`.
  const plan::Plan& plan(size_t method) const;
  std::span<const std::byte> plan_bytes(size_t method) const;
  std::span<const std::byte> weights() const { return weights_; }

 private:
  Status find_weights(std::span<const std::byte> segments);
  Status find_plan(size_t method) const;

  const pte::Program* program_ = nullptr;
  std::span<const std::byte> weights_;
};

}  // namespace rushlight::format

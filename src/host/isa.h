#pragma once

#include "base/status.h"
#include "kernels/tuned.h"
#include "os/platform.h"

namespace rushlight::host {

/// One build of the tuned kernels.
struct Isa {
  std::string_view name;
  const kernels::Tuned* tuned;  ///< Null for "generic", the plain loops that the others are tested against.
  bool os::CpuFeatures::*needs = nullptr;

  bool is_supported() const { return needs == nullptr || os::cpu_features().*needs; }
};

/// Every build in this library, best first.
std::span<const Isa> all_isas();

/// The build with this name, or the best one that this CPU runs if the name is empty.
Status choose_isa(std::string_view name, const Isa*& chosen);

}  // namespace rushlight::host

#pragma once

#include "base/status.h"

namespace rushlight::kernels {

struct Tuned;

/// One build of the tuned kernels.
struct Isa {
  std::string_view name;
  const Tuned* tuned;  ///< Null for "generic", the plain loops that the others are tested against.
  bool (*is_supported)();
};

/// Every build in this library, best first.
std::span<const Isa> all_isas();

/// The build with this name, or the best one that this CPU runs if the name is empty.
Status choose_isa(std::string_view name, const Isa*& chosen);

}  // namespace rushlight::kernels

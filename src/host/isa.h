#pragma once

#include <vector>

#include "base/status.h"
#include "kernels/microkernel_table.h"

namespace rushlight::host {

/// One build of the microkernels, or "generic": the plain loops that those are tested against.
struct Isa {
  /// It takes the rows of `base` that `own` lacks. A row of `own` with no function only keeps that of `base`
  /// out.
  Isa(std::string_view name, kernels::MicrokernelTable own, kernels::CpuFeatures cpu,
      kernels::MicrokernelTable base = {});

  std::string_view name;
  std::vector<kernels::MicrokernelRow> built;
  std::vector<kernels::MicrokernelRow> usable;  ///< The rows for which the CPU has the features.

  kernels::MicrokernelTable microkernels() const { return {usable}; }
  bool is_supported() const { return built.empty() || !usable.empty(); }
};

/// Every build in this library, best first.
std::span<const Isa> all_isas();

/// The build with this name, or the best one that this CPU runs if the name is empty.
Status choose_isa(std::string_view name, const Isa*& chosen);

}  // namespace rushlight::host

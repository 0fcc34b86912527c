#pragma once

#include "debug/sizes.h"
#include "format/recording.h"

namespace rushlight::debug {

/// The least time that a step could take on a machine, and which of its limits sets that.
struct Roofline {
  double seconds = 0;
  /// "arithmetic", "cache" or "memory"; or empty if there is no telling.
  std::string_view bound;
  /// What the step has to do.
  double multiply_adds = 0;
  double bytes = 0;
};

/// `extent` is that of `steps::Shapes`.
Roofline roofline_of(const plan::Plan& plan, const plan::Kernel& step, const Sizes& sizes, int64_t extent,
                     const format::MachineLimits& limits);

}  // namespace rushlight::debug

#pragma once

// A recording of runs: a header, and for each run a span for each of its steps and then one for the whole.

#include <array>

#include "format/plan.h"

namespace rushlight::format {

/// What all of a model's threads together can do in a second, or zeros if that was not measured.
struct MachineLimits {
  float float_operations = 0;
  float integer_operations = 0;
  float memory_bytes = 0;  ///< Read from beyond the caches.
  float cache_bytes = 0;   ///< Copied within the last cache.
};

struct RecordingHeader {
  static constexpr std::array<char, 4> kMagic = {'R', 'L', 'R', '1'};

  std::array<char, 4> magic = kMagic;
  uint32_t threads = 0;
  uint64_t ticks_per_second = 0;
  MachineLimits limits;
};

struct Span {
  static constexpr uint32_t kWholeRun = UINT32_MAX;

  uint32_t step;
  /// Of a whole run, the `steps_fingerprint` of its plan. Of a step, its `steps::Shapes::extent`, saturated.
  uint32_t detail;
  uint64_t start;
  uint64_t end;
};

static_assert(sizeof(RecordingHeader) == 32 && sizeof(Span) == 24);

/// It leaves out all that stripping removes.
uint32_t steps_fingerprint(const plan::Plan& plan);

}  // namespace rushlight::format

#pragma once

#include "kernels/threads.h"
#include "kernels/tuned.h"

namespace rushlight::bench {

/// What all threads together can do in a second.
struct Limits {
  double float_operations;
  double integer_operations;
  double memory_bytes;  ///< Read from beyond the caches.
  double cache_bytes;   ///< Copied within the last cache.
};

Limits probe(const kernels::Tuned& tuned, kernels::Threads& threads);

}  // namespace rushlight::bench

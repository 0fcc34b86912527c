#pragma once

#include <cstdint>

namespace rushlight::kernels {

/// It has fewer than 2^32 elements.
struct RankedRow {
  const float* data;
  int64_t stride;
  int64_t length;
  bool descending;
  bool is_stable;  ///< Whether equal elements keep their order.
};

struct Positions {
  int64_t* data;
  int64_t stride;
  int64_t count;
};

/// Finds the first positions of the sorted row, in about one pass over it. It gives up where the answer
/// depends on the method: at a NaN, or at a tie that is not `is_stable`. `keys` has room for the row.
bool top_k(const RankedRow& row, const Positions& out, uint64_t* keys);

}  // namespace rushlight::kernels

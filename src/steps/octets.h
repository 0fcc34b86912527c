#pragma once

#include <algorithm>

#include "steps/packing.h"

namespace rushlight::steps {

inline constexpr int64_t kOctet = 2 * kQuad;

/// The magnitude that `IntegerLayer::kSafeOctets` limits, for eight weights.
template <class Sum, class Weight>
Sum largest_sum_in_octet(const Weight* octet) {
  Sum sums[2][2]{};
  for (int place = 0; place < kOctet; ++place) sums[place / 2 % 2][octet[place] < 0 ? 1 : 0] += octet[place];
  return std::max({sums[0][0], -sums[0][1], sums[1][0], -sums[1][1]});
}

}  // namespace rushlight::steps

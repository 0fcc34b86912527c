#pragma once

// The inner loop of the tiles that multiply by a lane. It is in the order that Arm's in-order cores need, to
// which the others are indifferent.

#include "kernels/microkernel_operations.h"
#include "kernels/simd/simd.h"

namespace rushlight::kernels {
namespace {

/// The Cortex-A53, which has no dot products, stalls at each turn from arithmetic to loading. The A55 loads
/// beside its arithmetic, if a load is three cycles ahead of its use.
inline constexpr bool kLoadsInBursts = kMultiplier == Multiplier::kByLane && !kQuadsAreExact;

/// Multiplies one line of a panel for each lane of a vector of each row, which starts `offset` bytes on.
/// `prepare` gets each such vector, and `multiply` the numbers of a lane, a row and a vector of columns, and
/// both factors.
template <int kVectors, int kRows, class Row, class Prepare, class Multiply>
[[gnu::always_inline]] inline void multiply_by_lanes(const Row (&rows)[kRows], int64_t offset, Row weights,
                                                     Prepare prepare, Multiply multiply) {
  constexpr int kSteps = kLanes * kVectors;
  // A step is one vector of weights, by all rows.
  constexpr int kStepsAhead = kLoadsInBursts ? kSteps : kRows < 6 ? 2 : 1;
  Sums loaded[kRows];
  Sums columns[kSteps];
  decltype(prepare(Sums{})) x[kRows];
  const auto load_step = [&](auto step) __attribute__((always_inline)) {
    if constexpr (step < kSteps)
      columns[step] = load_in_order<step / kVectors * kLineBytes + step % kVectors * sizeof(Sums)>(weights);
  };
  RL_UNROLL for (int r = 0; r < kRows; ++r) loaded[r] = load_in_order(rows[r], offset);
  for_constants<kStepsAhead>(load_step);
  RL_UNROLL for (int r = 0; r < kRows; ++r) x[r] = prepare(loaded[r]);
  for_constants<kSteps>([&](auto step) __attribute__((always_inline)) {
    load_step(std::integral_constant<int, step + kStepsAhead>());
    RL_UNROLL for (int r = 0; r < kRows; ++r)
        multiply(std::integral_constant<int, step / kVectors>(), r, step % kVectors, x[r], columns[step]);
  });
}

}  // namespace
}  // namespace rushlight::kernels

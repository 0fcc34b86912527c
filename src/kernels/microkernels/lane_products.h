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

/// The number is worked out here, beside a load, and not wherever the compiler likes.
template <class T>
[[gnu::always_inline]] inline void keep_in_order(T& number) {
  asm volatile("" : "+r"(number));
}

/// Multiplies one line of a panel for each lane of the vector at `offset` in each row, and moves past that.
/// `prepare` gets each such vector, and `multiply` the numbers of a lane, a row and a vector of columns, and
/// both factors.
template <int kVectors, int kFirstLine, int kRows, class Row, class Prepare, class Multiply>
[[gnu::always_inline]] inline void multiply_lines(const Row (&rows)[kRows], int64_t& offset,
                                                  const void* weights, Prepare prepare, Multiply multiply) {
  // A step is one vector of weights, by all rows.
  constexpr int kSteps = kLanes * kVectors;
  constexpr int kStepsAhead = kLoadsInBursts ? kSteps : kRows < 6 ? 2 : 1;
  Sums loaded[kRows];
  Sums columns[kSteps];
  decltype(prepare(Sums{})) x[kRows];
  const auto load_step = [&](auto step) __attribute__((always_inline)) {
    if constexpr (step < kSteps)
      columns[step] =
          load_in_order<(kFirstLine + step / kVectors) * kLineBytes + step % kVectors * sizeof(Sums)>(
              weights);
  };
  RL_UNROLL for (int r = 0; r < kRows; ++r) loaded[r] = load_in_order(rows[r], offset);
  keep_in_order(offset += sizeof(Sums));
  for_constants<kStepsAhead>(load_step);
  RL_UNROLL for (int r = 0; r < kRows; ++r) x[r] = prepare(loaded[r]);
  for_constants<kSteps>([&](auto step) __attribute__((always_inline)) {
    load_step(std::integral_constant<int, step + kStepsAhead>());
    RL_UNROLL for (int r = 0; r < kRows; ++r)
        multiply(std::integral_constant<int, step / kVectors>(), r, step % kVectors, x[r], columns[step]);
  });
}

/// Of the weights that a later tile needs.
struct Prefetcher {
  uintptr_t address;
  uintptr_t step;

  void advance(uintptr_t steps = 1) {
    prefetch<2>(address);
    address += steps * step;
  }
};

/// Multiplies all the whole vectors of the `bytes` before the end of each row, and returns how many bytes are
/// left.
template <int kVectors, int kRows, class Row, class Prepare, class Multiply>
[[gnu::always_inline]] inline int64_t multiply_by_lanes(const Row (&ends)[kRows], int64_t bytes,
                                                        const void* weights, Prefetcher& prefetcher,
                                                        Prepare prepare, Multiply multiply) {
  constexpr int64_t kVector = sizeof(Sums);
  const int64_t rest = bytes % (2 * kVector);
  Row rows[kRows];
  RL_UNROLL for (int r = 0; r < kRows; ++r) rows[r] = ends[r] - rest / sizeof *ends[r];
  const auto* line = static_cast<const std::byte*>(weights);
  // Two at a time, to spend less on the loop.
  int64_t k = rest - bytes;
  for (; k != 0; line += kLineBytes * 2 * kLanes) {
    multiply_lines<kVectors, 0>(rows, k, line, prepare, multiply);
    multiply_lines<kVectors, kLanes>(rows, k, line, prepare, multiply);
    prefetcher.advance(2 * kLanes);
  }
  if (rest >= kVector) multiply_lines<kVectors, 0>(rows, k, line, prepare, multiply);
  return rest % kVector;
}

}  // namespace
}  // namespace rushlight::kernels

#pragma once

// The passes over a row that norms, softmax and attention are made of.

#include "kernels/microkernel_operations.h"
#include "kernels/microkernels/math.h"

namespace rushlight::kernels {
namespace {

/// Combines `term(offset, lanes)` over a row, in four chains that hide each other's latency.
template <class Term, class Combine>
inline float fold_row(int64_t count, Vec identity, Term term, Combine combine) {
  constexpr int64_t kChains = 4;
  Vec chains[kChains] = {identity, identity, identity, identity};
  int64_t done = 0;
  for (; done + kChains * kLanes <= count; done += kChains * kLanes) {
    RL_UNROLL for (int64_t i = 0; i < kChains; ++i) chains[i] =
        combine(chains[i], term(done + i * kLanes, AllLanes{}));
  }
  for_vectors(count - done, [&](int64_t i, auto lanes) {
    chains[0] = combine(chains[0], lanes.or_else(term(done + i, lanes), identity));
  });
  return fold_lanes(combine(combine(chains[0], chains[1]), combine(chains[2], chains[3])), combine);
}

/// The sum of `term(offset, lanes)` over a row. Blocks are added up in double, so long rows lose no digits.
template <class Term>
inline double sum_row(int64_t count, Term term) {
  constexpr int64_t kBlock = int64_t{256} * kLanes;
  double total = 0;
  for (int64_t start = 0; start < count; start += kBlock) {
    total += fold_row(
        count - start < kBlock ? count - start : kBlock, Vec{},
        [&](int64_t i, auto lanes) { return term(start + i, lanes); }, [](Vec a, Vec b) { return a + b; });
  }
  return total;
}

inline float largest(const float* x, int64_t count) {
  return fold_row(
      count, splat(-kInfinity), [&](int64_t i, auto lanes) { return lanes.read(x + i); },
      [](Vec best, Vec next) { return at_least(best, next); });
}

inline void find_largest(const float* x, int64_t rows, int64_t length, float sign, int32_t* places) {
  // A NaN's place counts from here, which ranks it first.
  constexpr float kBeforeAll = -0x1p22f;
  const Vec lane = to_floats(lane_numbers());
  for (int64_t r = 0; r < rows; ++r, x += length) {
    const float top =
        sign * fold_row(
                   length, splat(-kInfinity), [&](int64_t i, auto lanes) { return lanes.read(x + i) * sign; },
                   [](Vec best, Vec next) { return at_least(best, next); });
    const auto rank = [&](int64_t i, auto lanes) {
      const Vec next = lanes.read(x + i);
      const Vec place = lane + static_cast<float>(i);
      return is_nan(next) ? place + kBeforeAll : next == top ? place : splat(kInfinity);
    };
    const float first = fold_row(length, splat(kInfinity), rank, [](Vec a, Vec b) { return at_most(a, b); });
    places[r] = static_cast<int32_t>(first < 0 ? first - kBeforeAll : first);
  }
}

inline float exp_and_sum(const float* x, float shift, float* out, int64_t count) {
  return static_cast<float>(sum_row(count, [&](int64_t i, auto lanes) {
    const Vec y = exp(lanes.read(x + i) - shift);
    lanes.write(out + i, y);
    return y;
  }));
}

inline void online_softmax(const ScoreBlock& arguments) {
  const ScoreBlock block = arguments;
  // In a loop of their own, the rows' reductions overlap.
  for (int64_t r = 0; r < block.rows; ++r) {
    const float top = largest(block.scores + r * block.stride, block.count);
    block.shrinks[r] = top > block.tops[r] ? block.tops[r] - top : 0;
    block.tops[r] = top > block.tops[r] ? top : block.tops[r];
  }
  for_vectors(block.rows, [&](int64_t r, auto lanes) {
    lanes.write(block.shrinks + r, exp(lanes.read(block.shrinks + r)));
  });
  for (int64_t r = 0; r < block.rows; ++r) {
    float* row = block.scores + r * block.stride;
    const float shift = block.tops[r] == -kInfinity ? 0 : block.tops[r];
    Vec sum{};
    for_vectors(block.count, [&](int64_t i, auto lanes) {
      const Vec y = exp2_in_range(at_least((lanes.read(row + i) - shift) * kLog2OfE, splat(-127)));
      lanes.write(row + i, y);
      sum += lanes.or_else(y, Vec{});
    });
    block.sums[r] = block.sums[r] * block.shrinks[r] + sum_of_lanes(sum);
  }
}

inline void sum_rows(const float* x, int64_t rows, int64_t stride, float* out, int64_t count) {
  for_vectors(count, [&](int64_t i, auto lanes) {
    Vec even{};
    Vec odd = rows % 2 != 0 ? lanes.read(x + (rows - 1) * stride + i) : Vec{};
    for (int64_t r = 0; r + 1 < rows; r += 2) {
      even += lanes.read(x + r * stride + i);
      odd += lanes.read(x + (r + 1) * stride + i);
    }
    lanes.write(out + i, even + odd);
  });
}

inline void scale(const float* x, float factor, float* out, int64_t count) {
  for_vectors(count, [&](int64_t i, auto lanes) { lanes.write(out + i, lanes.read(x + i) * factor); });
}

}  // namespace
}  // namespace rushlight::kernels

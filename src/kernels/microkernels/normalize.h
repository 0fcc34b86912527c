#pragma once

// Norms and softmax. Each pass goes over several rows before the next starts, so that their reductions
// overlap.

#include "kernels/microkernels/row_statistics.h"

namespace rushlight::kernels {
namespace {

inline constexpr int64_t kRowsAtOnce = 16;

/// Calls `body(x, out, rows)` for as many rows at a time as stay in the first-level cache.
template <class Body>
inline void for_row_groups(const RowBlock& block, Body body) {
  const int64_t most = block.length <= 256 ? kRowsAtOnce : block.length <= 1024 ? 4 : 1;
  for (int64_t row = 0; row < block.rows; row += most)
    body(block.x + row * block.x_stride, block.out + row * block.out_stride,
         block.rows - row < most ? block.rows - row : most);
}

/// As `sum_row`, with less to set up where the row is short.
template <class Term>
inline float sum_any_row(int64_t count, Term term) {
  if (count > int64_t{16} * kLanes) return static_cast<float>(sum_row(count, term));
  Vec sum{};
  for_vectors(count, [&](int64_t i, auto lanes) { sum += lanes.or_else(term(i, lanes), Vec{}); });
  return sum_of_lanes(sum);
}

/// Adds `term(i)` up over `count` vectors, in parts, so that long sums lose few digits.
template <class Term>
inline Vec sum_vectors(int64_t count, Term term) {
  constexpr int64_t kPart = 32;
  Vec total{};
  for (int64_t start = 0; start < count; start += kPart) {
    Vec part{};
    for (int64_t i = start; i < count && i < start + kPart; ++i) part += term(i);
    total += part;
  }
  return total;
}

// Measured from its first number, a constant row has an exact mean. A tiny epsilon would enlarge any error.

inline void normalize_across(const RowBlock& block, const NormParameters& norm) {
  const float share = 1 / static_cast<float>(block.length);
  for_vectors(block.rows, [&](int64_t row, auto lanes) {
    const auto x = [&](int64_t i) { return lanes.read(block.x + i * block.x_stride + row); };
    const Vec first = x(0);
    const Vec mean = norm.centered
                         ? first + share * sum_vectors(block.length, [&](int64_t i) { return x(i) - first; })
                         : Vec{};
    const Vec squares = sum_vectors(block.length, [&](int64_t i) { return (x(i) - mean) * (x(i) - mean); });
    const Vec factor = 1 / sqrt(squares * share + norm.epsilon);
    for (int64_t i = 0; i < block.length; ++i) {
      Vec y = (x(i) - mean) * factor;
      if (norm.weight != nullptr) y *= norm.weight[i];
      if (norm.bias != nullptr) y += norm.bias[i];
      lanes.write(block.out + i * block.out_stride + row, y);
    }
  });
}

inline void normalize(const RowBlock& rows_given, const NormParameters& parameters) {
  const RowBlock block = rows_given;
  const NormParameters norm = parameters;
  if (block.is_across) return normalize_across(block, norm);
  const float share = 1 / static_cast<float>(block.length);
  for_row_groups(block, [&](const float* first, float* out, int64_t rows) {
    float means[kRowsAtOnce]{};
    float factors[kRowsAtOnce]{};
    for (int64_t r = 0; norm.centered && r < rows; ++r) {
      const float* x = first + r * block.x_stride;
      means[r] = x[0] + share * sum_any_row(block.length, [x, start = x[0]](int64_t i, auto lanes) {
                          return lanes.read(x + i) - start;
                        });
    }
    for (int64_t r = 0; r < rows; ++r) {
      factors[r] =
          sum_any_row(block.length, [x = first + r * block.x_stride, mean = means[r]](int64_t i, auto lanes) {
            const Vec deviation = lanes.read(x + i) - mean;
            return deviation * deviation;
          });
    }
    for (int64_t r = 0; r < rows; r += kLanes)
      store(factors + r, 1 / sqrt(load(factors + r) * share + norm.epsilon));
    for (int64_t r = 0; r < rows; ++r) {
      for_vectors(block.length, [&, mean = means[r], factor = factors[r]](int64_t i, auto lanes) {
        Vec y = (lanes.read(first + r * block.x_stride + i) - mean) * factor;
        if (norm.weight != nullptr) y *= lanes.read(norm.weight + i);
        if (norm.bias != nullptr) y += lanes.read(norm.bias + i);
        lanes.write(out + r * block.out_stride + i, y);
      });
    }
  });
}

inline void softmax_across(const RowBlock& block, bool logarithm) {
  for_vectors(block.rows, [&](int64_t row, auto lanes) {
    const auto x = [&](int64_t i) { return lanes.read(block.x + i * block.x_stride + row); };
    const auto out = [&](int64_t i) { return block.out + i * block.out_stride + row; };
    Vec top = splat(-kInfinity);
    for (int64_t i = 0; i < block.length; ++i) top = at_least(top, x(i));
    const Vec sum = sum_vectors(block.length, [&](int64_t i) {
      const Vec y = exp(x(i) - top);
      if (!logarithm) lanes.write(out(i), y);
      return y;
    });
    const Vec last = logarithm ? log(sum) : 1 / sum;
    for (int64_t i = 0; i < block.length; ++i)
      lanes.write(out(i), logarithm ? x(i) - top - last : lanes.read(out(i)) * last);
  });
}

inline void softmax(const RowBlock& rows_given, bool logarithm) {
  const RowBlock block = rows_given;
  if (block.is_across) return softmax_across(block, logarithm);
  for_row_groups(block, [&](const float* first, float* first_out, int64_t rows) {
    float tops[kRowsAtOnce];
    float sums[kRowsAtOnce]{};
    for (int64_t r = 0; r < rows; ++r) tops[r] = largest(first + r * block.x_stride, block.length);
    for (int64_t r = 0; r < rows; ++r) {
      sums[r] = sum_any_row(block.length, [&, top = tops[r]](int64_t i, auto lanes) {
        const Vec y = exp(lanes.read(first + r * block.x_stride + i) - top);
        if (!logarithm) lanes.write(first_out + r * block.out_stride + i, y);
        return y;
      });
    }
    for (int64_t r = 0; r < rows; r += kLanes)
      store(sums + r, logarithm ? log(load(sums + r)) : 1 / load(sums + r));
    for (int64_t r = 0; r < rows; ++r) {
      float* out = first_out + r * block.out_stride;
      for_vectors(block.length, [&, top = tops[r], last = sums[r]](int64_t i, auto lanes) {
        lanes.write(out + i, logarithm ? lanes.read(first + r * block.x_stride + i) - top - last
                                       : lanes.read(out + i) * last);
      });
    }
  });
}

inline void column_moments(const float* x, int64_t rows, int64_t stride, int64_t columns, float* sums,
                           float* squares) {
  for_vectors(columns, [&](int64_t column, auto lanes) {
    const Vec first = lanes.read(x + column);
    Vec sum[2]{};
    Vec square[2]{};
    // The first row adds nothing, so it can be left out to make the count even.
    for (int64_t row = rows % 2; row < rows; row += 2) {
      RL_UNROLL for (int i = 0; i < 2; ++i) {
        const Vec difference = lanes.read(x + (row + i) * stride + column) - first;
        sum[i] += difference;
        square[i] = fma(difference, difference, square[i]);
      }
    }
    lanes.write(sums + column, sum[0] + sum[1]);
    lanes.write(squares + column, square[0] + square[1]);
  });
}

}  // namespace
}  // namespace rushlight::kernels

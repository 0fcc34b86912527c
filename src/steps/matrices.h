#pragma once

// The steps that linear algebra is composed from. Each works on a batch of float64 matrices, [B, m, n].

#include "steps/definition.h"

namespace rushlight::steps {

/// Gaussian elimination, in which each column's first largest element is its pivot. It gives L below the
/// diagonal and U in the rest, the row [B, min(m, n)] that each was swapped with in its turn, and which of
/// the input's rows [B, m] each then is. Nothing is divided by a pivot of zero.
struct Lu {
  enum Input : uint8_t { kX };
  static constexpr Flag kUnpivoted{"unpivoted"};
  static constexpr Definition kStep{
      .name = "lu", .inputs = {{"x", Need::kRowMajor}}, .results = 3, .order = Order::kRowMajor};
};

/// The solution of a @ out = b. Only the lower triangle of `a` is read, or else only the upper one.
struct SolveTriangular {
  enum Input : uint8_t { kA, kB };
  static constexpr Flag kUpper{"upper"};
  static constexpr Flag kUnit{"unit"};  ///< The diagonal counts as ones.
  static constexpr Definition kStep{.name = "solve_triangular",
                                    .inputs = {{"a", Need::kRowMajor}, {"b", Need::kRowMajor}},
                                    .order = Order::kRowMajor};
};

/// LAPACK's `geqrf`, for a matrix whose columns are the rows of x. It gives R and Householder's vectors,
/// likewise transposed, and the factor of each reflection [B, min(m, n)].
struct Householder {
  enum Input : uint8_t { kX };
  static constexpr Definition kStep{
      .name = "householder", .inputs = {{"x", Need::kRowMajor}}, .results = 2, .order = Order::kRowMajor};
};

/// Gives q @ x, whose rows are orthogonal, and then the orthogonal q [B, m, m]. The rows are in no order.
struct Orthogonalize {
  enum Input : uint8_t { kX };
  static constexpr Definition kStep{
      .name = "orthogonalize", .inputs = {{"x", Need::kRowMajor}}, .results = 2, .order = Order::kRowMajor};
};

#define RL_MATRIX_STEPS(X) X(Lu) X(SolveTriangular) X(Householder) X(Orthogonalize)

}  // namespace rushlight::steps

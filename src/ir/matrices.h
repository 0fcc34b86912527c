#pragma once

// Linear algebra over the last two axes of real tensors. All of it computes in float64, and gives that.

#include "ir/graph.h"

namespace rushlight::ir {

Value identity(const Size& rows, const Size& columns);
Value diagonal_of(Value a);
/// With `skipped` at 1, the diagonal is zero too.
Value triangle(Value a, bool is_upper, int skipped = 0);
/// The symmetric matrix that has this triangle.
Value mirrored(Value a, bool is_upper);

/// The batch axes are broadcast.
Value solve_triangular(Value a, Value b, bool is_upper, bool is_unit = false);

/// See `steps::Lu`.
struct LuFactors {
  Value packed;
  Value swaps;
  Value order;

  /// Solves `a @ x = b`, or the same for the transpose of `a`.
  Value solve(Value b, bool is_transposed = false) const;
};
LuFactors lu(Value a, bool pivots = true);

/// As LAPACK's `geqrf` leaves them: the vectors are the columns below the diagonal, and R is the rest.
struct Reflections {
  Value packed;
  Value factors;

  /// `Q @ b`, or the same for the transpose of Q.
  Value apply(Value b, bool is_transposed = false) const;
};
Reflections householder(Value a);

/// The eigenvalues of a symmetric matrix in rising order, and its eigenvectors as columns.
Values eigen(Value a);
/// U, the singular values in falling order, and the transpose of V.
Values svd(Value a, bool is_full);
Value matrix_exp(Value a);

}  // namespace rushlight::ir

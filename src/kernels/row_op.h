#pragma once

#include "kernels/kernel.h"
#include "kernels/microkernel_operations.h"
#include "kernels/strided_span.h"

namespace rushlight::kernels {

/// One kind of elementwise function, in each compute type that it exists for.
struct RowKind {
  std::string_view name;
  RowFunction float32 = nullptr;
  RowFunction float64 = nullptr;
  RowFunction int64 = nullptr;
};

std::span<const RowKind> unary_kinds();
std::span<const RowKind> binary_kinds();

/// An elementwise function over spans of any type and stride. Spans that are not contiguous, or not of the
/// compute type, pass through a buffer, so the function itself only ever sees plain arrays.
class RowOp {
 public:
  /// Elements per buffer: the three of them stay well inside the first-level cache.
  static constexpr int64_t kChunk = 256;

  /// Reads the function's parameters from the attributes `alpha` and `beta`.
  Status bind_unary(Binding& binding, std::string_view kind, DType dtype);
  Status bind_binary(const Binding& binding, std::string_view kind, DType dtype);

  void bind_parameters(Binding& binding);

  bool bound() const { return function_ != nullptr; }
  double alpha() const { return alpha_; }
  double beta() const { return beta_; }

  void apply(StridedSpan x, StridedSpan out, int64_t count) const { apply(x, StridedSpan(), out, count); }
  /// Returns false on an integer division by zero.
  bool apply(StridedSpan a, StridedSpan b, StridedSpan out, int64_t count) const;

  /// The same for contiguous arrays of the compute type.
  bool apply_to_arrays(const void* a, const void* b, void* out, int64_t count) const {
    return function_({a, b, out, count, alpha_, beta_});
  }

  /// The same for several rows, which start so many elements apart.
  struct Rows {
    int64_t count;
    int64_t a_stride;
    int64_t b_stride;
    int64_t out_stride;
  };
  bool apply(StridedSpan a, StridedSpan b, StridedSpan out, int64_t count, const Rows& rows) const;

 private:
  bool is_plain(const StridedSpan& span, int64_t count) const {
    return span.data == nullptr || (span.dtype == compute_ && (span.stride == 1 || count == 1));
  }
  Status bind(std::span<const RowKind> kinds, std::string_view kind, DType dtype, const Binding& binding);

  RowFunction function_ = nullptr;
  bool takes_rows_ = false;  ///< As a microkernel does.
  DType compute_ = DType::kFloat32;
  double alpha_ = 0;
  double beta_ = 0;
};

/// The function that a convolution or matmul applies to its result in its epilogue.
struct Activation {
  /// Microkernels clamp in registers.
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
  /// Anything else runs over the result while it is still in cache.
  RowOp rest;

  Status bind(Binding& binding, DType dtype, bool clamps_in_registers);

  /// Applies `rest` in place to `rows` rows of `columns` elements.
  void finish(StridedSpan out, int64_t rows, int64_t columns, int64_t row_stride) const;
};

}  // namespace rushlight::kernels

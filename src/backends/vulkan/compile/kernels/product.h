#pragma once

// A matmul or a convolution, as a batch of products of matrices. A convolution has a product for each group,
// a row for each pixel, and adds up the products of its taps.

#include "backends/vulkan/compile/kernels/weights.h"

namespace rushlight::vulkan {

class Product {
 public:
  explicit Product(Kernel& kernel);

  /// A row of `x`, for one tap or for the first.
  struct Row {
    Scalar place;
    /// Along each axis of a window.
    Scalars position;
    Scalar is_real = true;
    Scalar zero_point = 0;
  };
  Row row(Scalar batch, Scalar number) const;
  Row at_tap(Row row, Scalar tap) const;

  /// Up to four neighbours from depth `i` of a unit, as floats.
  Scalars load(const Row& row, Scalar unit, int64_t i) const;
  bool has_bytes() const { return x_.dtype == DType::kUint8; }
  /// Four of those in a word.
  Scalar load_bytes(const Row& row, Scalar unit, int64_t i) const;

  /// Runs the stages on neighbouring sums of one row, and stores them.
  void finish(Scalar batch, Scalar row, Scalar first_column, const Scalars& sums, Scalar is_wanted) const;

 private:
  Accessor grouped(const Accessor& x) const;
  Scalar place(const Accessor& x, Scalar batch, Scalar row) const;
  Size window(steps::Integers key, int64_t axis) const;

  Kernel& kernel_;
  Shape taps_;
  Accessor x_;
  Accessor out_;
  Ints batch_axes_;
  Ints row_axes_;
  /// That of the depth, and of the columns.
  int64_t axis_;

 public:
  const Size batches;
  const Size rows;
  const Size columns;
  const Size taps;
  const Weights weights;
};

/// The form for a GPU whose subgroups multiply float16 matrices of this side.
void write_with_matrices(Kernel& kernel, const Product& product, int64_t side, int64_t subgroup_size);

}  // namespace rushlight::vulkan

#pragma once

// What the float and the integer matrix products share: their shape, and how they are cut into tasks.

#include "kernels/kernel.h"
#include "kernels/microkernel_operations.h"
#include "kernels/selection.h"

namespace rushlight::kernels {

/// Where weight (tap, k, column) lies. Plain matrices are one panel as wide as they are.
struct WeightLayout {
  int64_t panel = 1;
  int64_t panel_stride = 0;
  int64_t column_stride = 0;
  int64_t tap_stride = 0;
  int64_t depth_stride = 0;

  int64_t column_offset(int64_t column) const {
    return column / panel * panel_stride + column % panel * column_stride;
  }

  /// Whether tiles can read these weights where they are.
  bool is_packed(int64_t taps, int64_t depth, int64_t width = kPanel) const {
    return panel == width && column_stride == 1 && (depth == 1 || depth_stride == width) &&
           (taps == 1 || tap_stride == depth * width);
  }
};

/// `batches` products of [rows, taps * depth] by [taps * depth, columns]. No size is zero.
struct GemmShape {
  int64_t batches;
  int64_t rows;
  int64_t columns;
  int64_t taps;
  int64_t depth;
  int64_t out_stride;
  int64_t residual_stride;
};

/// The part size that cuts `total` into equal parts of at most about `limit`.
inline int64_t even_part(int64_t total, int64_t limit, int64_t multiple = 1) {
  return round_up(ceil_div(total, ceil_div(total, std::max(limit, multiple))), multiple);
}

/// The width of the next block of these columns. The last blocks share a shortfall in whole panels, because a
/// narrow tile loads more than it multiplies.
inline int64_t next_block_columns(int64_t columns, int64_t tile_columns, int64_t panel = kPanel) {
  if (kIsSmallBuild || tile_columns <= kHalfPanel || columns <= tile_columns)
    return std::min(columns, tile_columns);
  return round_up(ceil_div(columns, ceil_div(columns, tile_columns)), panel);
}

/// Where each row of a task reads each of its taps.
struct RowTable {
  const void** slots;
  int64_t tap_stride;

  const void** tap(int64_t tap) const { return slots + tap * tap_stride; }
};

/// A rectangle of one batch's results.
struct GemmTask {
  int64_t batch;
  int64_t first_row;
  int64_t rows;
  int64_t first_column;
  int64_t columns;
  RowTable table;
  int thread;
};

class GemmTasks {
 public:
  void bind(Binding& binding, const GemmShape& shape, int64_t tile_rows, int64_t tile_columns,
            int64_t element_bytes);
  void run(const Call& call, const GemmShape& shape, FunctionRef<void(const GemmTask&)> body) const;

  int64_t most_rows() const { return rows_; }
  int64_t most_columns() const { return columns_; }

 private:
  int64_t rows_;
  int64_t columns_;
  int64_t tile_rows_;
  int64_t pieces_;
  Scratch table_;
};

}  // namespace rushlight::kernels

#pragma once

// The float32 matrix product behind matmul and convolution: how it is cut into tasks, cache blocks and tiles.

#include "kernels/row_op.h"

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
  bool is_packed(int64_t taps, int64_t depth) const {
    return panel == kPanel && column_stride == 1 && (depth == 1 || depth_stride == kPanel) &&
           (taps == 1 || tap_stride == depth * kPanel);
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
  WeightLayout weights;
};

struct GemmOperands {
  const float* weights;
  const float* bias;      ///< May be null.
  const float* residual;  ///< May be null, or `out`.
  float* out;
};

/// Where each row of a task reads each of its taps.
struct RowTable {
  const float** slots;
  int64_t tap_stride;

  const float** tap(int64_t tap) const { return slots + tap * tap_stride; }
};

class Gemm {
 public:
  /// Fills in the table for `count` rows from `first`, and returns the rest of that batch's operands.
  using Locate = FunctionRef<GemmOperands(int64_t batch, int64_t first, int64_t count, RowTable table)>;

  Status bind(Binding& binding, const GemmShape& shape);
  void run(const Call& call, Locate locate) const;

 private:
  struct Task;
  struct Block;

  void run_task(const Task& task) const;
  void run_block(const Task& task, const Block& block) const;

  const Tuned* tuned_;
  GemmShape shape_;
  Activation activation_;
  bool packed_;
  bool columns_outermost_;
  int64_t tile_columns_;
  int64_t block_taps_;
  int64_t block_depth_;
  int64_t task_rows_;
  int64_t task_columns_;
  Scratch table_;
  Scratch repacked_;
};

/// Copies `depth` x `columns` weights into panels that are `panel_stride` floats apart, filling the last one
/// with zeros. `first` is the number of the first column in `layout`.
void pack_panels(const float* weights, const WeightLayout& layout, int64_t first, int64_t columns,
                 int64_t depth, float* panels, int64_t panel_stride);

}  // namespace rushlight::kernels

#pragma once

// A 3 x 3 convolution with a quarter of the multiplications. The weights are transformed a block at a time as
// they are needed, so it takes no time to load, keeps no second copy, and reads no more memory than directly.

#include "kernels/gemm_tasks.h"
#include "kernels/row_op.h"
#include "kernels/window.h"

namespace rushlight::kernels {

class Winograd {
 public:
  /// Computes a few pixels of one row directly. The task's table has room, but is not filled.
  using Direct = FunctionRef<void(const GemmTask&)>;

  struct Operands {
    const Tensor& x;      ///< A volume.
    const void* padding;  ///< One pixel of it.
    int32_t zero_point;
    const void* weights;
    Epilogue epilogue;
    const Activation& activation;
  };

  /// The weights must be in the layout that tiles read. Those of bytes average at most `mean_magnitude`.
  bool bind_if_faster(Binding& binding, const Window& window, const GemmShape& shape,
                      const WeightLayout& layout, int64_t mean_magnitude = 0);

  /// The transforms would spread an infinity, a NaN or an outlier's rounding error over a whole tile, so
  /// tiles with one go to `direct`.
  void run(const Call& call, const Operands& operands, Direct direct) const;

 private:
  struct Task;
  struct Tile;

  Tile tile(int64_t number) const;
  void transform_inputs(const Task& task, const Operands& operands) const;
  bool is_even(const Tile& tile, const void* const* pixels, const void* padding) const;
  void run_directly(const Task& task, int thread, Direct direct) const;
  void run_block(const Task& task, const Operands& operands) const;
  void write_results(const Task& task, const Operands& operands, bool is_first_part, bool is_last_part) const;

  FunctionOf<micro::kWinogradInputs> transform_inputs_;
  FunctionOf<micro::kWinogradProducts> multiply_;
  FunctionOf<micro::kWinogradResults> transform_results_;
  int64_t tile_columns_;
  WindowAxis height_;
  WindowAxis width_;
  GemmShape shape_;
  int64_t element_bytes_;
  int64_t tap_bytes_;
  int64_t panel_bytes_;
  int64_t words_;  ///< Of one pixel's inputs.
  int64_t part_words_;
  int64_t tiles_;
  int64_t bands_;  ///< Of groups of tiles, whose inputs are transformed together.
  Scratch inputs_;
  Scratch weights_;
  Scratch products_;
  Scratch carried_;
  Scratch are_even_;
  LastPrepared last_band_;
};

}  // namespace rushlight::kernels

#pragma once

// A 3 x 3 convolution with a quarter of the multiplications. The weights are transformed as they are needed,
// so it takes no time to load, keeps no second copy, and reads no more memory than directly. A dilated one is
// several plain ones over interleaved pixels, and the taps along a third axis count as more channels.

#include "kernels/conv_common.h"
#include "kernels/float_weights.h"

namespace rushlight::kernels {

class Winograd {
 public:
  /// Computes a few pixels of one row directly, and does not finish them. The task's table has room, but is
  /// not filled.
  using Direct = FunctionRef<void(const GemmTask&)>;

  struct Operands {
    const Tensor& x;      ///< A volume.
    const void* padding;  ///< One pixel of it.
    int32_t zero_point;
    const void* weights;
    Epilogue epilogue;
    const FloatWeights* format = nullptr;  ///< Of floats.
  };

  /// Returns the cost, as `gemm_cost` counts it, or infinity if it cannot run this. The weights must be in
  /// the layout that tiles read. Those of bytes average at most `mean_magnitude`.
  double plan(const Binding& binding, const Window& window, const GemmShape& shape,
              const WeightLayout& layout, int64_t mean_magnitude = 0);
  void bind(Binding& binding, bool has_narrow_weights = false);

  /// The transforms would spread an infinity, a NaN or an outlier's rounding error over a whole tile, so
  /// tiles with one go to `direct`.
  void run(const Call& call, const Operands& operands, Direct direct, FinishResults finish) const;

 private:
  struct Task;
  struct Tile;
  struct Piece;

  bool is_dilated() const { return window_.axes[1].dilation > 1 || window_.axes[2].dilation > 1; }
  int64_t input_words(int64_t tiles) const;
  void list_tiles(const Task& task, int64_t first) const;
  void transform_inputs(const Task& task, const Operands& operands) const;
  void locate(const Tile& tile, int64_t plane, const Operands& operands, const void** pixels) const;
  bool is_even(const Tile& tile, const void* const* pixels, const void* padding) const;
  void run_block(const Task& task, const Operands& operands) const;
  void multiply(const Task& task, const Operands& operands, const Piece& piece, const Piece& next) const;
  void write_results(const Task& task, const Operands& operands, bool is_first_part, bool is_last_part) const;
  void for_runs(const Task& task, bool only_uneven, FunctionRef<void(const GemmTask&)> body) const;

  FunctionOf<micro::kWinogradInputs> transform_inputs_;
  FunctionOf<micro::kWinogradWeights> transform_weights_;
  FunctionOf<micro::kWinogradProducts> multiply_;
  FunctionOf<micro::kWinogradResults> transform_results_;
  Window window_;
  GemmShape shape_;
  int64_t tile_columns_;
  int64_t block_columns_;
  int64_t element_bytes_;
  int64_t tap_bytes_;
  int64_t panel_bytes_;
  int64_t words_;  ///< Of one pixel's inputs.
  int64_t piece_words_;
  int64_t tiles_;
  int64_t band_tiles_;  ///< Their inputs are transformed together.
  bool is_narrow_;
  bool keeps_weights_;  ///< Whether each thread transforms them once, for all its bands.
  Scratch inputs_;
  Scratch weights_;
  Scratch widened_;
  Scratch has_weights_;
  Scratch products_;
  Scratch carried_;
  Scratch tile_list_;
  Scratch table_;
  LastPrepared last_band_;
};

}  // namespace rushlight::kernels

#pragma once

// The float32 GEMM behind matmul and convolution: how it is cut into cache blocks and tiles.

#include "kernels/float_weights.h"
#include "kernels/stages.h"

namespace rushlight::kernels {

/// A product that is smaller along an axis would not repay the rounding of its floats to bfloat16.
inline constexpr int64_t kLeastPairedSize = 16;

struct GemmOperands {
  const void* weights;
  const float* bias;      ///< May be null.
  const float* residual;  ///< May be null, or `out`.
  float* out;
  int64_t out_stride;
  int64_t offset = 0;           ///< Added to each pointer of the table.
  const void* zeros = nullptr;  ///< As in `GemmTile`.
  bool only_clamps = false;     ///< Leaves any other activation to the caller.
};

/// Runs the tiles of `rows` rows, of which `tile` describes the first. They share out the fetching of
/// what is upcoming, so that memory is read while arithmetic goes on.
void multiply_rows(const GemmMicrokernel& gemm, GemmTile tile, int64_t rows, const Upcoming& upcoming = {});

class Gemm {
 public:
  /// Fills in the table of a task, and returns the rest of its batch's operands.
  using Locate = FunctionRef<GemmOperands(const GemmTask& task)>;

  /// What the tables point to.
  enum class Rows : uint8_t {
    kFloats,
    kFloatsByPieces,  ///< The caller makes the tasks.
    kPairs,           ///< Narrow weights get them in bfloat16, for the `rounding_gemm`.
  };

  /// The tile that multiplies these weights in 16 bits. It has no function unless that is allowed and faster.
  static GemmMicrokernel rounding_gemm(const Binding& binding, const FloatWeights& weights);

  Status bind(Binding& binding, const GemmShape& shape, const WeightLayout& layout,
              const FloatWeights& weights, Rows rows = Rows::kFloats);
  /// The rows of the stages are those of all batches, unless the batches are groups of columns.
  void run(const Call& call, const LayerStages& stages, bool batches_are_groups, Locate locate) const;
  /// One task, whose table is filled. Here `out` points at its first result.
  void run_task(const Call& call, const GemmTask& part, const GemmOperands& operands) const;

  int64_t tile_rows() const { return microkernel_.tile.rows; }
  int64_t most_rows() const { return tasks_.most_rows(); }

 private:
  struct Task;
  struct Block;

  /// When rows of floats are rounded to bfloat16.
  enum class Pairing : uint8_t { kNever, kByTask, kBeforeTasks };

  void run_rows(const Call& call, const GemmTask& part, const GemmOperands& operands) const;
  void choose_microkernel(const Binding& binding, Rows rows);
  int64_t words(int64_t depth) const { return has_pairs_ ? ceil_div(depth, 2) : depth; }
  uint32_t* pairs_of(const Call& call, const GemmTask& task) const;
  void pair_rows(const Call& call, const GemmTask& task, int64_t offset) const;
  void run_block(const Task& task, const Block& block) const;
  Upcoming upcoming(const Task& task, int64_t column, int64_t index) const;
  void repack(const Task& task, const Block& block, GemmTile& tile) const;

  GemmMicrokernel microkernel_;
  GemmShape shape_;
  WeightLayout layout_;
  Activation activation_;
  FloatWeights weights_;
  bool is_in_place_;
  bool has_pairs_;
  Pairing pairing_;
  FunctionOf<micro::kPairRows> pair_rows_;
  FunctionOf<micro::kPairLines> pair_lines_;
  int64_t block_taps_;
  int64_t block_depth_;
  GemmTasks tasks_;
  Scratch repacked_;
  Scratch pairs_;
  Scratch pair_table_;
};

/// Copies `depth` x `columns` weights into panels that are `panel_stride` floats apart, filling the last one
/// with zeros. `first` is the number of the first column in `layout`.
void pack_panels(const float* weights, const WeightLayout& layout, int64_t first, int64_t columns,
                 int64_t depth, float* panels, int64_t panel_stride);

}  // namespace rushlight::kernels

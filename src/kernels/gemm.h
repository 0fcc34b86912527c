#pragma once

// The float32 GEMM behind matmul and convolution: how it is cut into cache blocks and tiles.

#include "kernels/gemm_tasks.h"
#include "kernels/stages.h"

namespace rushlight::kernels {

using GemmMicrokernel = Microkernel<FunctionOf<micro::kGemm>>;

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

/// Whether a layer with this result may have these weights. Packed ones may be float16, and then a CPU may
/// also round the inputs, and sums of a few hundred products, to float16.
inline bool are_weights_for(const Tensor& out, const Tensor& weights, bool are_packed) {
  return weights.dtype == out.dtype ||
         (are_packed && weights.dtype == DType::kFloat16 && out.dtype == DType::kFloat32);
}

/// Lines of weights that are needed next, as `count` streams that are `stride` bytes apart.
struct Upcoming {
  const std::byte* start = nullptr;
  int64_t count = 0;
  int64_t stride = 0;
};

/// Runs the tiles of `rows` rows, of which `tile` describes the first. They share out the fetching of
/// what is upcoming, so that memory is read while arithmetic goes on.
void multiply_rows(const GemmMicrokernel& gemm, GemmTile tile, int64_t rows, const Upcoming& upcoming = {});

class Gemm {
 public:
  /// Fills in the table of a task, and returns the rest of its batch's operands.
  using Locate = FunctionRef<GemmOperands(const GemmTask& task)>;

  Status bind(Binding& binding, const GemmShape& shape, const WeightLayout& layout);
  /// The rows of the stages are those of all batches, unless the batches are groups of columns.
  void run(const Call& call, const LayerStages& stages, bool batches_are_groups, Locate locate) const;
  /// One task, whose table is filled. Here `out` points at its first result.
  void run_task(const Call& call, const GemmTask& part, const GemmOperands& operands) const;

  int64_t tile_rows() const { return microkernel_.tile.rows; }
  int64_t most_rows() const { return tasks_.most_rows(); }

 private:
  struct Task;
  struct Block;

  void run_block(const Task& task, const Block& block) const;
  void repack(const Task& task, const Block& block, StridedSpan weights) const;

  GemmMicrokernel microkernel_;
  GemmShape shape_;
  WeightLayout layout_;
  Activation activation_;
  DType weight_type_;
  bool packed_;
  int64_t block_taps_;
  int64_t block_depth_;
  GemmTasks tasks_;
  Scratch repacked_;
};

/// Copies `depth` x `columns` weights into panels that are `panel_stride` floats apart, filling the last one
/// with zeros. `first` is the number of the first column in `layout`.
void pack_panels(const float* weights, const WeightLayout& layout, int64_t first, int64_t columns,
                 int64_t depth, float* panels, int64_t panel_stride);

}  // namespace rushlight::kernels

#pragma once

// The integer GEMM behind matmul and convolution.

#include "kernels/integer/layer.h"

namespace rushlight::kernels {

/// Up to this depth, sums of bytes by bytes fit in 32 bits.
inline constexpr int64_t kMostExactDepth = 32768;

class IntegerGemm {
 public:
  /// What a task knows of each of its rows, where they have their own scales.
  struct Rows {
    float* scales;
    uint32_t* zero_points;
    uint32_t* terms;
  };

  /// Fills in the task's table, and its rows' scales and zero points if it has any.
  using Locate = FunctionRef<LayerOffsets(const GemmTask& task, const Rows& rows)>;

  /// `axis` is that of the output's channels.
  Status bind(Binding& binding, const GemmShape& shape, const IntegerWeights& weights, int axis);
  void run(const Call& call, Locate locate) const;

  int32_t zero_point() const { return zero_point_; }
  int64_t most_rows() const { return tasks_.most_rows(); }
  bool has_safe_pairs() const { return has_safe_pairs_; }
  const LayerResults& results() const { return results_; }

 private:
  struct Task;
  using GenericSums = std::array<float, LayerResults::kMostApplied>;

  void run_microkernel(const Task& task) const;
  void run_in_parts(const Task& task, const IntegerBlock& whole) const;
  void run_generic(const Task& task) const;
  GenericSums multiply_row(const Task& task, int64_t row, int64_t block, const double* weights) const;
  void pad_rows(const Task& task) const;
  void sum_rows(const Task& task, int64_t block) const;
  void unpack_nibbles(const uint8_t* weights, int64_t columns, int8_t* panels) const;
  void pack(const Task& task, int64_t column, int64_t columns, int8_t* panels) const;
  void read_weights(const Task& task, int64_t column, int64_t tap, int64_t k, StridedSpan out,
                    int64_t count) const;
  LayerOffsets offsets(const Task& task, int64_t column) const;

  GemmShape shape_;
  IntegerWeights weights_;
  LayerResults results_;
  GemmTasks tasks_;
  Microkernel<FunctionOf<micro::kIntegerGemm>> microkernel_;
  int32_t zero_point_;
  int32_t weight_zero_point_;
  /// What `pack` takes from each weight to make it a signed byte.
  int32_t weight_shift_;
  bool has_safe_pairs_;
  bool reads_stored_panels_;
  int64_t tile_columns_;
  int64_t block_depth_;
  int64_t tap_bytes_;   ///< Of one panel, once it is unpacked.
  int64_t part_quads_;  ///< Of the parts in which a long sum is made, or 0.
  Scratch carried_;
  Scratch rows_;
  Scratch padded_rows_;
  Scratch panels_;
  Scratch repacked_;
};

}  // namespace rushlight::kernels

#pragma once

// What the integer convolution and matmul have in common. For each block b of the input channels, and each
// output channel c:
//
//   sum[b] = the exact sum of (x - x_zero_point) * (weight - weight_zero_point)
//   out    = sum[0] * scale[0, c] + bias[c] + residual * residual_scale + sum[1] * scale[1, c] + ...
//
// in float32 and in that order. A float32 output then gets its `activation`. An integer one has a single
// block, and is rounded and clamped to `low` and `high`; its zero point is part of the bias.

#include "kernels/gemm_tasks.h"
#include "kernels/integer/levels.h"
#include "kernels/row_op.h"

namespace rushlight::kernels {

/// The positions of a layer's inputs.
enum LayerInput : uint8_t {
  kImage,
  kWeight,
  kBias,      ///< Optional.
  kResidual,  ///< Optional, and of the output's type.
  kScale,
  /// Optional: the int32 sums of the weights, shaped like the scale. They only save time.
  kWeightSums,
  /// Optional, for a matmul: a factor for each row's sums, and a zero point in place of `x_zero_point`.
  kRowScale,
  kRowZeroPoint,
};

/// Where weight (tap, k, column) lies.
///
/// Packed weights end in the axes [ceil(depth / run), panel, run], so that `run` neighbours in depth lie side
/// by side. With the attribute `nibbles` a byte holds two weights, each plus 8: in its low half that of its
/// own place, and in its high half the one that is `run` further on. Those axes then cover twice the depth.
struct IntegerWeights {
  WeightLayout layout;  ///< Its `depth_stride` is between runs.
  int64_t run = 1;
  bool nibbles = false;

  /// Reads the last three axes, which must cover the depth. Leaves the strides of panels and taps to the
  /// caller.
  Status bind_packed(Binding& binding, int64_t panel, int64_t depth);
  bool is_standard() const;
};

/// Where one batch's operands start, in elements.
struct LayerOffsets {
  int64_t weight = 0;
  int64_t channel = 0;
  int64_t residual = 0;
  int64_t out = 0;
};

/// Everything after the sums.
class LayerResults {
 public:
  /// `axis` is that of the channels. The strides are between rows.
  Status bind(Binding& binding, int axis, int64_t out_stride, int64_t residual_stride);

  int64_t blocks() const { return blocks_; }
  const Activation& activation() const { return activation_; }
  bool can_be_tuned() const { return dtype_ == DType::kUint8 || dtype_ == DType::kFloat32; }

  /// For the results from `at` on.
  Epilogue epilogue(const Call& call, const LayerOffsets& at, int64_t block) const;
  /// What tuned code does with an epilogue, for the first `count` columns of one row, and for any type.
  void apply(const Epilogue& epilogue, int64_t row, float* sums, int64_t count) const;
  /// After the last block.
  void finish(const Call& call, const LayerOffsets& at, int64_t rows, int64_t columns) const;

  static constexpr int64_t kMostApplied = 8;

 private:
  DType dtype_;
  int64_t blocks_;
  int64_t out_stride_;
  int64_t residual_stride_;
  float residual_scale_;
  Levels levels_;
  Activation activation_;
};

}  // namespace rushlight::kernels

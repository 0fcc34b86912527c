#pragma once

// What the kernels of `steps::IntegerLayer` share.

#include "kernels/gemm_tasks.h"
#include "kernels/integer/levels.h"
#include "kernels/row_op.h"
#include "kernels/selection.h"

namespace rushlight::kernels {

/// Where weight (tap, k, column) lies. A group is the neighbours in depth that lie side by side.
struct IntegerWeights {
  WeightLayout layout;  ///< Its `depth_stride` is between groups.
  int64_t group = 1;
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

  bool fits_microkernel() const { return dtype_ == DType::kUint8 || dtype_ == DType::kFloat32; }

  /// For the results from `at` on.
  Epilogue epilogue(const Call& call, const LayerOffsets& at, int64_t block) const;
  /// What a microkernel does with an epilogue, for the first `count` columns of one row, and for any type.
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
  std::span<const int64_t> table_;
  /// The same as bytes, for a microkernel.
  std::array<uint8_t, kIsSmallBuild ? 1 : UINT8_MAX + 1> byte_table_;
  FunctionOf<micro::kLookUp> look_up_ = nullptr;
};

}  // namespace rushlight::kernels

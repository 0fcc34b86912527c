#pragma once

// The weights of a float32 layer may be stored narrower: as 16-bit floats, or as whole numbers with scales.
// They stay so in memory, and are widened as they are used.

#include "kernels/gemm_tasks.h"

namespace rushlight::kernels {

using GemmMicrokernel = Microkernel<FunctionOf<micro::kGemm>>;

/// Lines of weights that are needed next, as `count` streams that are `stride` bytes apart.
struct Upcoming {
  const std::byte* start = nullptr;
  int64_t count = 0;
  int64_t stride = 0;
  int64_t step = kLineBytes;  ///< Of each stream, for each word of a row.
};

/// Reads a step's `kArithmetic`.
Status bind_arithmetic(Binding& binding, DType weights, DType& arithmetic);

/// A weight has a column, and an index that runs through the depth of all taps.
class FloatWeights {
 public:
  /// `panel` is 0 unless they are packed. Narrow ones must be, as [..., panels, taps..., lines, line].
  Status bind(Binding& binding, int64_t panel, int64_t taps, int64_t depth);

  bool is_narrow() const { return dtype_ != DType::kFloat32; }
  DType arithmetic() const { return arithmetic_; }
  /// The columns of a panel.
  int64_t panel() const { return dtype_ == DType::kFloat16 ? kHalfPanel : kPanel; }
  /// The tile that widens them in registers. It may have no function.
  const GemmMicrokernel& widening_gemm() const { return widening_gemm_; }

  // The rest is for narrow ones. `weights` points at the first panel of a group.

  int64_t panel_bytes() const { return panel_bytes_; }
  /// That which they have once they are widened.
  WeightLayout layout() const { return {kPanel, length_ * kPanel, 1, depth_ * kPanel, kPanel}; }
  /// Of the word, or the float16, that holds a weight.
  const std::byte* address(const void* weights, int64_t column, int64_t index) const;
  Upcoming upcoming(const void* weights, int64_t column, int64_t columns, int64_t index) const;
  float at(const void* weights, int64_t column, int64_t index) const;
  /// Writes [count][kPanel] floats. `column` is a multiple of `kPanel`.
  void widen(const void* weights, int64_t column, int64_t first, int64_t count, float* out) const;

 private:
  const std::byte* block_of(const void* weights, int64_t column, int64_t index) const;

  DType dtype_ = DType::kFloat32;
  DType arithmetic_ = DType::kFloat32;
  int64_t depth_;
  int64_t length_;
  int64_t line_depth_;
  int64_t block_depth_;
  int64_t header_lines_;
  int64_t block_bytes_;
  int64_t panel_bytes_;
  FunctionOf<micro::kWiden> widen_;
  GemmMicrokernel widening_gemm_{};
};

}  // namespace rushlight::kernels

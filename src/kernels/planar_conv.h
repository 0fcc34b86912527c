#pragma once

// A convolution with pixels across the lanes, so that few output channels, or narrow groups, still fill the
// vectors. A patch of the input is turned into padded planes, one for each channel and each phase of the
// stride. There each tap is a fixed offset, and the rows of the patch make one long run.

#include "kernels/box.h"
#include "kernels/conv_common.h"
#include "kernels/float_weights.h"

namespace rushlight::kernels {

class PlanarConv {
 public:
  /// In bytes. A word is a float, or a quad of bytes.
  struct Weights {
    int64_t group_stride;
    int64_t panel_stride;
    int64_t word_stride;
  };

  struct Operands {
    const Tensor& x;  ///< A volume. If it has bytes, its channels are contiguous and its strides whole words.
    const void* weights;
    const int32_t* weight_sums;
    int32_t zero_point;
    Epilogue epilogue;
    const FloatWeights* format = nullptr;  ///< Of floats.
  };

  /// Returns the cost, as `gemm_cost` counts it, or infinity if it cannot run this. The shape's depth is in
  /// words.
  double plan(const Binding& binding, const Window& window, const GemmShape& shape, const Weights& weights,
              ElementTypes types);
  void bind(Binding& binding, bool has_narrow_weights = false);
  void run(const Call& call, const Operands& operands, FinishResults finish) const;

 private:
  struct Patch;

  int64_t pitch() const;
  int64_t plane_words() const;
  int64_t plane_sets() const;
  int64_t padded_pixels() const;
  void list_offsets(int32_t* offsets) const;
  void stage(const Patch& patch, const Operands& operands) const;
  void multiply(const Call& call, const Patch& patch, const Operands& operands) const;

  Microkernel<FunctionOf<micro::kPlanarProduct>> microkernel_;
  Window window_;
  GemmShape shape_;
  Weights weights_;
  int64_t patch_height_;
  int64_t patch_width_;
  int64_t patch_groups_;
  Scratch offsets_;
  Scratch planes_;
  Scratch results_;
  bool is_narrow_;
  Scratch widened_;
};

}  // namespace rushlight::kernels

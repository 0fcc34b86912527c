#pragma once

// The operators that want channels last. Floats and integers share them.

#include "backends/tosa/compile/builder.h"

namespace rushlight::tosa {

/// The operands of a convolution or a matmul. The weight has PyTorch's shape, and the bias the type of the
/// accumulators.
struct Layer {
  Tensor x;
  int64_t zero_point;
  Tensor weight;
  Tensor bias;
  /// Turns the accumulators of the output channels from `first` on into results. Channels are innermost.
  FunctionRef<Tensor(const Tensor& sums, int64_t first)> epilogue;
};

/// The type in which products of this type are summed.
Element accumulator_of(Element type);

/// For a `conv`, a `conv_transpose` that `is_plain_transpose`, or a `matmul` whose second operand is a
/// matrix.
Tensor apply_layer(Builder& b, const ir::Node& node, const Layer& layer);
bool is_plain_transpose(const ir::Node& node, const Specification& specification);

Tensor multiply_matrices(Builder& b, const Tensor& left, int64_t left_zero, const Tensor& right,
                         int64_t right_zero);

/// A mean comes out as if it had no `divisor`, and counted its padding.
Tensor pool(Builder& b, const ir::Node& node, const Tensor& given, int64_t zero_point);
/// What makes up for that `divisor`.
double pool_factor(const ir::Node& node);

/// How TOSA's `RESIZE` does what a node does.
struct Resize {
  Ints scale;
  Ints offset;
  Ints border;
  bool is_nearest;

  /// Nothing if it cannot.
  static std::optional<Resize> of(const ir::Node& node, const Specification& specification);
  /// Interpolated integers come out this many times too large, as sums.
  int64_t gain() const { return scale[0] * scale[2]; }
  Tensor apply(Builder& b, const Tensor& x, const Ints& shape) const;
};

}  // namespace rushlight::tosa

#pragma once

// Steps on quantized tensors. All of them round to nearest, with ties to even.

#include "steps/layers.h"
#include "steps/packing.h"

namespace rushlight::steps {

/// The least and the greatest integer that the result may hold.
struct WithLevels {
  static constexpr Integer kLow{"low"};
  static constexpr Integer kHigh{"high"};
};

/// A float32 scale and an int64 zero point for each element, which mostly repeat.
struct Conversion {
  enum Input : uint8_t { kX, kScale, kZeroPoint };
};

/// out = clamp(round(x * (1 / scale)) + zero_point, low, high)
struct Quantize : Conversion, WithLevels {
  static constexpr Flag kRefusesNan{"refuses_nan"};  ///< A NaN fails the run. Without this it gives `low`.
  static constexpr Definition kStep{
      .name = "quantize", .inputs = {{"x"}, {"scale"}, {"zero_point"}}, .slices = Slices::kAny};
};

/// out = (x - zero_point) * scale
struct Dequantize : Conversion {
  static constexpr Definition kStep{"dequantize", {{"x"}, {"scale"}, {"zero_point"}}};
};

/// For each row, the scale and the zero point of `Affine::covering`.
struct ChooseScale : WithLevels {
  enum Input : uint8_t { kX };
  static constexpr Flag kSymmetric{"symmetric"};
  static constexpr Real kLeastScale{"least_scale"};
  static constexpr Definition kStep{
      .name = "choose_scale", .inputs = {{"x", Need::kRows}}, .results = 2, .order = Order::kRows};
};

/// out = table[x], for a table of 256 bytes. Bytes are taken and given as they are, signed or not.
struct LookUp {
  enum Input : uint8_t { kX, kTable };
  static constexpr Definition kStep{
      .name = "look_up", .inputs = {{"x", Need::kAny, kInPlace}, {"table"}}, .slices = Slices::kAny};
};

/// out = clamp(round(kind((a - a_zero_point) * a_scale, (b - b_zero_point) * b_scale)) + zero_point, low,
/// high), in float32. The kinds are add, mul, max and min.
struct IntegerBinary : WithKind, WithLevels {
  enum Input : uint8_t { kA, kB };
  static constexpr Real kAScale{"a_scale"};
  static constexpr Real kBScale{"b_scale"};
  static constexpr Integer kAZeroPoint{"a_zero_point"};
  static constexpr Integer kBZeroPoint{"b_zero_point"};
  static constexpr Integer kZeroPoint{"zero_point"};
  static constexpr Definition kStep{.name = "integer_binary",
                                    .inputs = {{"a", Need::kAny, kInPlace}, {"b", Need::kAny, kInPlace}},
                                    .slices = Slices::kAny,
                                    .is_elementwise = true};
};

/// For each window, the largest integer, or else
/// clamp(round(sum(x - x_zero_point) * (scale / divisor)) + zero_point, low, high).
struct IntegerPool : Pooling, WithLevels {
  static constexpr Real kScale{"scale"};
  static constexpr Integer kXZeroPoint{"x_zero_point"};
  static constexpr Integer kZeroPoint{"zero_point"};
  static constexpr Definition kStep{.name = "integer_pool",
                                    .inputs = {{"x", Need::kChannels}},
                                    .order = Order::kChannelsLast,
                                    .slices = Slices::kChannels};
};

/// What the integer matmul and convolution share. For each block b of the input channels, and each output
/// channel c:
///
///   sum[b] = the exact sum of (x - x_zero_point) * (weight - weight_zero_point)
///   out    = sum[0] * scale[0, c] + bias[c] + residual * residual_scale + sum[1] * scale[1, c] + ...
///
/// in float32 and in that order. A float32 output then gets its activation. An integer one has a single
/// block, and is rounded and clamped to its levels; its zero point is part of the bias. The residual has the
/// output's type. The int32 sums of the weights are shaped like the scale, and only save time.
///
/// Packed weights end in the axes [ceil(depth / run), panel, run], so `run` neighbours in depth lie side by
/// side.
struct IntegerLayer : Layer, WithLevels {
  enum MoreInputs : uint8_t { kScale = kResidual + 1, kWeightSums };
  static constexpr Operand kScaleOperand{"scale", Need::kRowMajor};
  static constexpr Operand kSumsOperand{"weight_sums", Need::kRowMajor, kOptional};
  static constexpr Integer kXZeroPoint{"x_zero_point"};
  static constexpr Integer kWeightZeroPoint{"weight_zero_point"};
  static constexpr Real kResidualScale{"residual_scale", 1};
  /// A packed byte holds two weights, each plus 8: in its low half that of its own place, and in its high
  /// half the one that is `run` further on. The last three axes then cover twice the depth.
  static constexpr Flag kNibbles{"nibbles"};
  /// Promises that no two neighbouring weights add up to more in magnitude.
  static constexpr Integer kPairSum{"pair_sum", INT64_MAX};
  /// Promises that the depth is whole groups of eight, and that in each the weights at the places 0, 1, 4 and
  /// 5 which have one sign add up to at most `kSafePairSum` in magnitude. So do those at the other places.
  static constexpr Flag kSafeOctets{"safe_octets"};
  /// If it has 256 entries, each unsigned byte of the result is then replaced by its entry.
  static constexpr Integers kTable{"table"};
};

/// The weights are as those of `Matmul`, or packed behind an axis of ceil(N / panel) panels. Each row may
/// have a factor for its sums, and a zero point in place of `x_zero_point`. Both are [..., M, 1].
struct IntegerMatmul : IntegerLayer {
  enum RowInputs : uint8_t { kRowScale = kWeightSums + 1, kRowZeroPoint };
  static Cost cost(const Shapes& shapes) { return {Matmul::cost(shapes).multiply_adds, true}; }
  static constexpr Definition kStep{.name = "integer_matmul",
                                    .inputs = {{"x", Need::kRows},
                                               {"weight"},
                                               kBiasOperand,
                                               kResidualOperand,
                                               kScaleOperand,
                                               kSumsOperand,
                                               {"row_scale", Need::kAny, kOptional},
                                               {"row_zero_point", Need::kAny, kOptional}},
                                    .order = Order::kRowMajor,
                                    .cost = cost};
};

/// The padding holds `x_zero_point`.
struct IntegerConv : IntegerLayer, Convolution {
  static Cost cost(const Shapes& shapes) { return {Convolution::cost(shapes).multiply_adds, true}; }
  static constexpr Definition kStep{
      .name = "integer_conv",
      .inputs =
          {{"x"}, {"weight", Need::kRowMajor}, kBiasOperand, kResidualOperand, kScaleOperand, kSumsOperand},
      .order = Order::kChannelsLast,
      .slices = Slices::kChannels,
      .adapt = adapt,
      .cost = cost};
};

/// Describes weights in the blocks of `packing.h`. The attribute `panel` is `kBlockPanel`.
struct InBlocks {
  static constexpr Integer kBits{"bits"};
  static constexpr Integers kLevels{"levels"};  ///< The table, for 4 bits.
  static constexpr Integer kBlock{"block"};     ///< It is `kBlockDepth`.
};

/// out = activation(x @ weight + bias + residual) * (x @ multiplier). Each block of `x` is first rounded to
/// 255 even levels, from minus its largest magnitude to plus.
///
/// To an adapter, the multiplier's columns come after those of the weight.
struct BlockMatmul : Layer, InBlocks, Adaptable {
  static constexpr uint8_t kMultiplier = kResidual + 1;
  static Cost cost(const Shapes& shapes) {
    return {Matmul::cost(shapes).multiply_adds * (shapes[kMultiplier].rank > 0 ? 2 : 1), true};
  }
  static constexpr Definition kStep{.name = "block_matmul",
                                    .inputs = {{"x", Need::kRows},
                                               {"weight", Need::kRowMajor},
                                               kBiasOperand,
                                               {"residual", Need::kLikeResult, kOptional | kInPlace},
                                               {"multiplier", Need::kRowMajor, kOptional}},
                                    .order = Order::kRowMajor,
                                    .cost = cost};
};

/// An embedding: row i of the result is column `index[i]` of the weights, which have `count` columns.
struct BlockRows : InBlocks {
  enum Input : uint8_t { kWeight, kIndex };
  static constexpr Integer kCount{"count"};
  static Cost cost(const Shapes& shapes) {
    return {.reads = {std::min(count(shapes[kIndex]) / (length(shapes[kWeight], 0) * kBlockPanel), 1.0), 1}};
  }
  static constexpr Definition kStep{.name = "block_rows",
                                    .inputs = {{"weight", Need::kRowMajor}, {"index", Need::kRowMajor}},
                                    .order = Order::kRowMajor,
                                    .cost = cost};
};

// clang-format off
#define RL_INTEGER_STEPS(X) X(Quantize) X(Dequantize) X(ChooseScale) X(LookUp) X(IntegerBinary) \
  X(IntegerPool) X(IntegerMatmul) X(IntegerConv) X(BlockMatmul) X(BlockRows)
// clang-format on

}  // namespace rushlight::steps

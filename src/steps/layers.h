#pragma once

// The layers of networks, in floats.

#include "steps/elementwise.h"

namespace rushlight::steps {

/// What matmuls and convolutions share. The bias, the residual and the activation are their epilogue.
struct Layer : WithParameters {
  enum Input : uint8_t { kX, kWeight, kBias, kResidual };
  static constexpr Operand kBiasOperand{"bias", Need::kRowMajor, kOptional};
  static constexpr Operand kResidualOperand{"residual", Need::kLikeResultWithGaps, kOptional | kInPlace};
  static constexpr Text kActivation{"activation"};  ///< A unary kind, or none.
  /// If not 0, the weights are packed, in panels of this many output channels.
  static constexpr Integer kPanelWidth{"panel"};
};

/// Says which of the model's linear layers a product computes, so that a LoRA adapter can add to it before
/// the epilogue.
struct Adaptable {
  static constexpr Text kModules{"modules"};  ///< Their paths, a line for each.
  /// For each, three numbers: the first of its columns that is here, where that is, and how many are.
  static constexpr Integers kModuleColumns{"module_columns"};
};

/// For the products of float32 steps.
struct WithArithmetic {
  /// With "bfloat16", a CPU may round both factors to that. With "float16" it may round those, and sums of
  /// 128 products too. With "float32" it may not. If absent, it is float32 unless the weights are float16.
  static constexpr Text kArithmetic{"arithmetic"};
};

/// Packed weights of type int32 are words of whole numbers, each of which stands for (number - zero point) *
/// scale. See `packing.h`.
struct WithScaledWeights {
  static constexpr Integer kWeightBits{"weight_bits"};    ///< 4 or 8.
  static constexpr Integer kWeightBlock{"weight_block"};  ///< The depth that has one scale.
  static constexpr Flag kWeightZeroPoints{"weight_zero_points"};
};

/// Stages may end the epilogue of a float32 layer. Their operand 0 is the result so far. The others are the
/// layer's last inputs, from `kFirstSide` on, which have the result's shape.
struct StagedLayer : Layer, WithStages, WithArithmetic, WithScaledWeights {
  static constexpr int kMostSides = 3;
  static constexpr Operand kSideOperand{"side", Need::kAny, kOptional};
};

/// out = activation(x @ weight + bias + residual), with `x` as [..., M, K].
///
/// `weight` is [..., K, N] with the same leading sizes, or [K, N] for all of them. Packed, it is
/// [ceil(N / panel), K, panel], and column n is in panel n / panel. Narrower weights have the lines of
/// `packing.h` in the place of the last two axes, here and in the other float layers.
struct Matmul : StagedLayer, Adaptable {
  static constexpr uint8_t kFirstSide = kResidual + 1;
  static Cost cost(const Shapes& shapes) { return {count(shapes.result) * length(shapes[kX], -1)}; }
  static constexpr Definition kStep{.name = "matmul",
                                    .inputs = {{"x", Need::kRows},
                                               {"weight"},
                                               kBiasOperand,
                                               kResidualOperand,
                                               kSideOperand,
                                               kSideOperand,
                                               kSideOperand},
                                    .order = Order::kRowMajor,
                                    .cost = cost};
};

/// How a window moves over the one to three axes after the batch and the channels.
struct Windowed {
  static constexpr Integers kStride{"stride"};
  static constexpr Integers kDilation{"dilation"};
  static constexpr Integers kPadBefore{"pad_before"};
  static constexpr Integers kPadAfter{"pad_after"};
};

/// What float and integer convolutions share. The weights are [O, C / groups, size...], or if they are
/// packed, start with the axes [groups, panels, size...].
struct Convolution : Windowed {
  static constexpr Integer kGroups{"groups", 1};

  /// For one element of the result.
  static double products(const Tensor& weight, int rank, double channels) {
    return count(weight, 2, rank) * (weight.rank > rank ? channels / length(weight, 0) : length(weight, 1));
  }
  static Cost cost(const Shapes& shapes) {
    const Tensor& x = shapes[Layer::kX];
    return {count(shapes.result) * products(shapes[Layer::kWeight], x.rank, length(x, 1))};
  }
  /// A depthwise one reads a tap of all filters at once, and does not work in place.
  static void adapt(const Shapes& shapes, size_t input, Operand& operand) {
    const Tensor& x = shapes[Layer::kX];
    const Tensor& weight = shapes[Layer::kWeight];
    if (weight.rank != x.rank || weight.sizes[1] != 1 || x.sizes[1] == 1 || weight.sizes[0] != x.sizes[1])
      return;
    if (input == Layer::kWeight) operand.need = Need::kFirstAxisLast;
    operand.flags &= ~kInPlace;
  }
};

/// out = activation(conv(x * gate, weight) + bias + residual), where `gate` is [N, C].
///
/// Packed weights are [groups, panels, size..., C / groups, panel], and a group's output channel o is in
/// panel o / panel.
struct Conv : StagedLayer, Convolution {
  static constexpr uint8_t kGate = kResidual + 1;
  static constexpr uint8_t kFirstSide = kGate + 1;
  /// With these, which have a number for each channel, `x` is bytes that stand for byte * scale + shift.
  static constexpr Reals kInputScale{"input_scale"};
  static constexpr Reals kInputShift{"input_shift"};
  static constexpr int64_t kMostScaledChannels = 4;
  static constexpr Definition kStep{.name = "conv",
                                    .inputs = {{"x"},
                                               {"weight", Need::kRowMajor},
                                               kBiasOperand,
                                               kResidualOperand,
                                               {"gate", Need::kRowMajor, kOptional},
                                               kSideOperand,
                                               kSideOperand,
                                               kSideOperand},
                                    .order = Order::kChannelsLast,
                                    .slices = Slices::kChannels,
                                    .adapt = adapt,
                                    .cost = cost};
};

/// Two or three `Conv` steps over two spatial axes: an expansion, a depthwise one, and perhaps a pointwise
/// projection. Without that, a second result may get the mean of each channel of each image, as [N, C, 1, 1].
///
/// The second and third have their attributes and `kInputShape` behind a prefix.
struct InvertedResidual {
  enum Input : uint8_t {
    kX,
    kWeight,
    kBias,
    kDepthwiseWeight,
    kDepthwiseBias,
    kProjection,
    kProjectionBias,
    kResidual
  };
  static constexpr std::string_view kDepthwisePrefix = "then_";
  static constexpr std::string_view kProjectionPrefix = "last_";
  static constexpr Integers kInputShape{"input"};

  static Cost cost(const Shapes& shapes) {
    const Tensor& x = shapes[kX];
    const double pixels = count(shapes.result) / length(shapes.result, 1);
    const double channels = length(shapes[kDepthwiseWeight], 0);
    // An expansion with a window is taken to be a stem, which has the stride.
    const double expanded = count(shapes[kWeight], 2, 4) == 1 ? count(x) / length(x, 1) : pixels;
    return {expanded * channels * Convolution::products(shapes[kWeight], 4, length(x, 1)) +
            pixels * count(shapes[kDepthwiseWeight]) +
            (shapes[kProjection].rank > 0 ? count(shapes.result) * channels : 0)};
  }
  static constexpr Definition kStep{.name = "expanded_conv",
                                    .inputs = {{"x"},
                                               {"weight", Need::kRowMajor},
                                               Layer::kBiasOperand,
                                               {"depthwise_weight", Need::kFirstAxisLast},
                                               {"depthwise_bias", Need::kRowMajor, kOptional},
                                               {"projection", Need::kRowMajor, kOptional},
                                               {"projection_bias", Need::kRowMajor, kOptional},
                                               {"residual", Need::kLikeResultWithGaps, kOptional}},
                                    .results = 2,
                                    .order = Order::kChannelsLast,
                                    .slices = Slices::kChannels,
                                    .cost = cost};
};

/// What float and integer pooling share. The kinds are max and mean. The output's size says how many windows
/// there are.
struct Pooling : Windowed, WithKind {
  enum Input : uint8_t { kX };
  static constexpr Integers kSize{"size"};  ///< Without it the windows are adaptive: they divide x evenly.
  static constexpr Integer kDivisor{"divisor"};  ///< If 0, a mean divides by the number of elements.
  static constexpr Flag kCountPadding{"count_padding"};
};

/// The maximum or mean of each window. A maximum may have a second result: its position in the flattened
/// image.
struct Pool : Pooling {
  static constexpr Definition kStep{
      "pool", {{"x", Need::kChannels}}, 2, Order::kChannelsLast, Slices::kChannels};
};

/// out = (x - mean) / sqrt(variance + epsilon) * weight + bias, over each row.
struct Norm {
  enum Input : uint8_t { kX, kWeight, kBias };
  static constexpr Real kEpsilon{"epsilon"};
  static constexpr Flag kCentered{"centered"};  ///< Without it, the mean is taken as zero.
  static constexpr Definition kStep{
      "norm", {{"x"}, {"weight", Need::kRows, kOptional}, {"bias", Need::kRows, kOptional}}};
};

/// The statistics of a group norm over x [N, C, P], in float32. Both results are [N, C, 1]: for each channel,
/// the mean of its group, and 1 / sqrt(variance + epsilon).
struct GroupMoments {
  enum Input : uint8_t { kX };
  static constexpr Integer kGroups{"groups", 1};
  static constexpr Real kEpsilon{"epsilon"};
  static constexpr Definition kStep{"group_moments", {{"x"}}, 2, Order::kRowMajor};
};

/// out = exp(x) / sum(exp(x)) over each row, or with `log` its logarithm.
struct Softmax {
  enum Input : uint8_t { kX };
  static constexpr Flag kLog{"log"};
  static constexpr Definition kStep{"softmax", {{"x"}}};
};

/// Non-maximum suppression: whether to keep each of the boxes [N, 4]. One goes if its intersection over union
/// with an earlier box that was kept is above the threshold.
struct Nms {
  enum Input : uint8_t { kBoxes };
  static constexpr Real kThreshold{"threshold"};
  static constexpr Definition kStep{
      .name = "suppress", .inputs = {{"boxes", Need::kRowMajor}}, .order = Order::kRowMajor};
};

/// Pools regions [K, 5], each an image number and a box, out of x [N, C, H, W] into [K, C, h, w].
struct RoiAlign {
  enum Input : uint8_t { kX, kRegions };
  static constexpr Real kScale{"scale", 1};   ///< Multiplies each box.
  static constexpr Flag kAligned{"aligned"};  ///< Then moves it back half a pixel.
  /// Each cell is the mean of so many bilinear samples along each side, or if 0, of about one for each pixel.
  static constexpr Integer kSamples{"samples"};
  static constexpr Definition kStep{.name = "roi_align",
                                    .inputs = {{"x", Need::kChannels}, {"regions", Need::kRowMajor}},
                                    .order = Order::kChannelsLast};
};

/// PyTorch's `grid_sample` of x [N, C, H, W] in float32, at the points (x, y) of grid [N, h, w, 2].
struct GridSample {
  enum Input : uint8_t { kX, kGrid };
  static constexpr Text kMode{"mode"};      ///< "linear" or "nearest".
  static constexpr Text kBorder{"border"};  ///< "zeros", "clamp" or "reflect".
  static constexpr Flag kAlignCorners{"align_corners"};
  static constexpr Definition kStep{.name = "grid_sample",
                                    .inputs = {{"x"}, {"grid"}},
                                    .order = Order::kChannelsLast,
                                    .slices = Slices::kChannels};
};

// clang-format off
#define RL_LAYER_STEPS(X) X(Matmul) X(Conv) X(InvertedResidual) X(Pool) X(Norm) X(GroupMoments) X(Softmax) \
  X(Nms) X(RoiAlign) X(GridSample)
// clang-format on

}  // namespace rushlight::steps

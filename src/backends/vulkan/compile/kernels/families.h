#pragma once

// The families of kernels, and the steps that only the GPU has. No file holds those: it holds their shaders.

#include "backends/vulkan/compile/kernels/kernel.h"
#include "steps/attention.h"
#include "steps/indexing.h"
#include "steps/integer.h"

namespace rushlight::vulkan {

/// out = stages(product(x - zero_point, weight), sides). A bias or a scale is a stage like any other. The
/// zero point has the shape of `x`, and varies only from row to row.
///
/// Constant weights are packed as the CPU's are, in panels or in blocks, and have the same attributes.
struct LayerStep {
  enum Input : uint8_t { kX, kWeight, kZeroPoint, kFirstSide };
  static constexpr int64_t kMostSides = steps::kMostInputs - kFirstSide;
  static constexpr steps::Operand kOptional{"other", steps::Need::kAny, steps::kOptional | steps::kRepeated};
  /// Of a convolution's window.
  static constexpr steps::Integers kTaps{"taps"};

  /// An image of a few channels is read as it lies.
  static void adapt(const steps::Shapes& shapes, size_t input, steps::Operand& operand) {
    if (input == kX && shapes[kX].sizes[1] < kLanes) operand.need = steps::Need::kAny;
  }
  static constexpr steps::Definition kMatmul{.name = "matmul",
                                             .inputs = {{"x", steps::Need::kRows}, {"weight"}, kOptional},
                                             .order = steps::Order::kRowMajor,
                                             .slices = steps::Slices::kAny};
  static constexpr steps::Definition kConv{.name = "conv",
                                           .inputs = {{"x", steps::Need::kChannels}, {"weight"}, kOptional},
                                           .order = steps::Order::kChannelsLast,
                                           .slices = steps::Slices::kAny,
                                           .adapt = adapt};
  static constexpr steps::Definition kDepthwise{
      .name = "depthwise",
      .inputs = {{"x", steps::Need::kChannels}, {"weight", steps::Need::kFirstAxisLast}, kOptional},
      .order = steps::Order::kChannelsLast,
      .slices = steps::Slices::kAny};
  /// A depthwise kernel unrolls a row of its window.
  static constexpr int64_t kWidestDepthwise = 64;
};

/// Attention that stores no scores. Each query [..., D] has keys [..., L, D], values [..., L, V] and a
/// mask [..., L]. Its other inputs are [...], and mean what those of `steps::CachedAttention` do.
struct AttentionStep {
  enum Input : uint8_t { kQuery, kKeys, kValues, kMask, kBegin, kEnd, kSink };
  static constexpr steps::Flag kHasHalfCache{"has_half_cache"};
  static constexpr steps::Definition kStep{
      .name = "attention",
      .inputs = {{"query", steps::Need::kRows}, {"keys"}, {"values"}, LayerStep::kOptional},
      .order = steps::Order::kRowMajor};
};

/// For a softmax: a row that is all minus infinity gives zeros, as attention wants.
inline constexpr steps::Flag kHiddenGivesZeros{"hidden_gives_zeros"};

// maps.cpp
void write_elementwise(Kernel& kernel);
void write_iota(Kernel& kernel);
void write_gather(Kernel& kernel);
void write_scatter(Kernel& kernel);
void write_resample(Kernel& kernel);
void write_look_up(Kernel& kernel);
void write_block_rows(Kernel& kernel);

// rows.cpp
void write_reduce(Kernel& kernel);
void write_norm(Kernel& kernel);
void write_group_moments(Kernel& kernel);
void write_softmax(Kernel& kernel);
void write_choose_scale(Kernel& kernel);
void write_cumulate(Kernel& kernel);

// windows.cpp
void write_pool(Kernel& kernel);
void write_depthwise(Kernel& kernel);

/// A matmul or a convolution.
void write_product(Kernel& kernel);
void write_attention(Kernel& kernel);

}  // namespace rushlight::vulkan

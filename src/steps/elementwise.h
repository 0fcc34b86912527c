#pragma once

// Steps that make each element on its own. Their inputs have the result's shape, and broadcast by strides of
// 0.

#include "steps/definition.h"

namespace rushlight::steps {

/// out = x, converted to the output's type.
struct Copy {
  enum Input : uint8_t { kX };
  static constexpr Definition kStep{.name = "copy",
                                    .inputs = {{"x", Need::kAny, kInPlace}},
                                    .slices = Slices::kAny,
                                    .is_elementwise = true};
};

/// The parameters of a unary function: the bounds of "clamp", the slope of "leaky_relu", or the factor and
/// the term of "affine".
struct WithParameters {
  static constexpr Real kAlpha{"alpha"};
  static constexpr Real kBeta{"beta"};
};

/// out = kind(x), computed in the input's type and converted to the output's.
struct Unary : WithKind, WithParameters {
  enum Input : uint8_t { kX };
  static constexpr Definition kStep{.name = "unary",
                                    .inputs = {{"x", Need::kAny, kInPlace}},
                                    .slices = Slices::kAny,
                                    .is_elementwise = true};
};

/// out = kind(a, b), likewise.
struct Binary : WithKind {
  enum Input : uint8_t { kA, kB };
  static constexpr Definition kStep{.name = "binary",
                                    .inputs = {{"a", Need::kAny, kInPlace}, {"b", Need::kAny, kInPlace}},
                                    .slices = Slices::kAny,
                                    .is_elementwise = true};
};

/// A small program of elementwise functions, of which only the last one's result is kept.
///
/// Stage 0 has the attributes of its function and `kOperands`, each behind the prefix "0_", and so on. With
/// one operand its kind is a unary one, and with two a binary one. With none it gives `alpha`, and with three
/// it selects. A truth is 0 or 1. With no stages, the result is operand 0.
struct WithStages {
  static constexpr int64_t kMostStages = 16;
  static constexpr Integer kStages{"stages"};
  /// The numbers of the program's operands, where -k stands for the result of the stage k before.
  static constexpr Integers kOperands{"operands"};
};

/// Stages over the inputs, which are first converted to the type that the stages compute in.
struct StagedInputs : WithStages {
  static constexpr Text kComputeType{"compute"};  ///< "float64" or "int64". Without it, float32.
};

/// out = stages(inputs), converted to the output's type. With a `scale`, it is quantized to unsigned bytes as
/// by `Quantize`, and a NaN fails the run.
struct FusedElementwise : StagedInputs {
  static constexpr Real kScale{"scale"};
  static constexpr Integer kZeroPoint{"zero_point"};
  static constexpr Definition kStep{
      .name = "elementwise_run",
      .inputs = {{"first", Need::kAny, kInPlace}, {"other", Need::kAny, kOptional | kInPlace | kRepeated}},
      .slices = Slices::kAny,
      .is_elementwise = true};
};

/// Combines stages(inputs) along each axis where the output has size 1, and never stores all of it. The kinds
/// are those of `Reduce`. "argmax" and "argmin" give the row-major position of the first NaN, or else of the
/// first extreme.
struct FusedReduce : StagedInputs, WithKind {
  static constexpr Definition kStep{"fused_reduce",
                                    {{"first"}, {"other", Need::kAny, kOptional | kRepeated}}};
};

/// out = condition ? a : b.
struct Select {
  enum Input : uint8_t { kCondition, kA, kB };
  static constexpr Definition kStep{.name = "select",
                                    .inputs = {{"condition", Need::kAny, kInPlace},
                                               {"a", Need::kAny, kInPlace},
                                               {"b", Need::kAny, kInPlace}},
                                    .slices = Slices::kAny,
                                    .is_elementwise = true};
};

/// out[i] = start + i * stride, in int64. It is also how a symbolic size becomes a tensor.
struct Iota {
  static constexpr Integer kStart{"start"};
  static constexpr Integer kStride{"step", 1};
  static constexpr Definition kStep{"iota"};
};

/// The next draw of the model's generator: uniform in [0, 1) as float32 or float64, or 64 bits as int64.
///
/// The output's words of 32 bits come four at a time from Philox4x32-10. Its key is the seed, and its counter
/// the number of the four and then that of the draw. A float takes the highest bits of its words.
struct Random {
  static constexpr Definition kStep{.name = "random", .order = Order::kRowMajor};
};

#define RL_ELEMENTWISE_STEPS(X) \
  X(Copy) X(Unary) X(Binary) X(FusedElementwise) X(FusedReduce) X(Select) X(Iota) X(Random)

}  // namespace rushlight::steps

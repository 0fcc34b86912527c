#pragma once

// Steps that make each element on its own. Their inputs have the result's shape, and broadcast by strides of
// 0.

#include "steps/definition.h"

namespace rushlight::steps {

/// out = x, converted to the output's type.
struct Copy {
  enum Input : uint8_t { kX };
  static constexpr Definition kStep{
      .name = "copy", .inputs = {{"x", Need::kAny, kInPlace}}, .is_elementwise = true};
};

/// The parameters of a unary function: the bounds of "clamp", or the slope of "leaky_relu".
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

/// A chain of unary and binary functions in float32, of which only the last one's result is stored.
///
/// Stage 0 has the attributes of its function and `kOperands`, each behind the prefix "0_", and so on.
struct FusedElementwise : WithKind, WithParameters {
  enum Input : uint8_t { kA, kB, kC };
  static constexpr int64_t kMostStages = 8;
  static constexpr Integer kStages{"stages"};
  /// The numbers of one or two inputs, where -1 stands for the result of the stage before.
  static constexpr Integers kOperands{"operands"};
  static constexpr Definition kStep{.name = "elementwise_run",
                                    .inputs = {{"a", Need::kAny, kInPlace},
                                               {"b", Need::kAny, kOptional | kInPlace},
                                               {"c", Need::kAny, kOptional | kInPlace}},
                                    .slices = Slices::kAny,
                                    .is_elementwise = true};
};

/// out = condition ? a : b.
struct Select {
  enum Input : uint8_t { kCondition, kA, kB };
  static constexpr Definition kStep{.name = "select",
                                    .inputs = {{"condition", Need::kAny, kInPlace},
                                               {"a", Need::kAny, kInPlace},
                                               {"b", Need::kAny, kInPlace}},
                                    .is_elementwise = true};
};

/// out[i] = start + i * stride, in int64. It is also how a symbolic size becomes a tensor.
struct Iota {
  static constexpr Integer kStart{"start"};
  static constexpr Integer kStride{"step", 1};
  static constexpr Definition kStep{"iota"};
};

#define RL_ELEMENTWISE_STEPS(X) X(Copy) X(Unary) X(Binary) X(FusedElementwise) X(Select) X(Iota)

}  // namespace rushlight::steps

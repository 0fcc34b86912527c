#pragma once

// The payload of a whole partition is a `.pte` file of one method, whose plan has these steps and checks. It
// holds its own SPIR-V, so it runs the same in any later release. The device places the buffers, once it
// knows their sizes. An input that the method writes to is state.

#include "steps/definition.h"

namespace rushlight::vulkan {

/// Runs a compute shader over a line of work groups. Its inputs and results are what it reads and writes.
///
/// It comes in forms, which are steps in a row. The first that suits the device and the sizes is taken.
struct DispatchStep {
  enum Input : uint8_t { kCode, kFirstOperand };
  static constexpr steps::Flag kHasNextForm{"has_next_form"};
  static constexpr steps::Integer kCondition{"condition", 1};
  /// Whether it has more sums than a phone's GPU has registers for.
  static constexpr steps::Flag kIsLarge{"is_large"};
  /// If it multiplies cooperative matrices: their side, and the size of a subgroup.
  static constexpr steps::Integers kMatrices{"matrices"};
  /// For each operand, the binding that shows its whole buffer.
  static constexpr steps::Integers kBindings{"bindings"};
  /// The buffers at this binding are first copied side by side, each padded to `kBufferUnit`.
  static constexpr steps::Integer kSharedBinding{"shared_binding", -1};
  /// That of the run's `Fault`.
  static constexpr steps::Integer kFaultBinding{"fault_binding", -1};
  /// The push constants after the first, which is added to the number of the work group. The last is for
  /// `Fault`.
  static constexpr steps::Integers kConstants{"constants"};
  static constexpr steps::Integer kGroups{"groups"};
  /// About how many instructions a group runs.
  static constexpr steps::Integer kWork{"work"};
  static constexpr steps::Definition kStep{
      .name = "dispatch",
      .inputs = {{"code"}, {"operand", steps::Need::kAny, steps::kOptional | steps::kRepeated}},
      .results = UINT16_MAX};
};

/// Runs one of the user's shaders, whose payload is a `Workload` of shaders.fbs.
struct ShaderStep {
  enum Input : uint8_t { kWorkload, kFirstOperand };
  static constexpr steps::Definition kStep{
      .name = "shader",
      .inputs = {{"workload", steps::Need::kRowMajor},
                 {"input", steps::Need::kRowMajor, steps::kOptional | steps::kRepeated}},
      .results = UINT16_MAX,
      .order = steps::Order::kRowMajor};
};

/// Each buffer is a whole number of these bytes, so that a shader may read vectors.
inline constexpr int64_t kBufferUnit = 16;
/// The words of push constants that every device has.
inline constexpr int64_t kPushWords = 32;

/// What a shader leaves when it meets data that it cannot take. A run has one, which holds the first. From
/// then on, no shader writes state.
struct Fault {
  enum Kind : uint8_t { kNone, kIndex, kWideInteger, kDivision, kNan, kCache };

  uint32_t kind;
  int32_t value;
  int32_t limit;
  /// The last push constant of that dispatch.
  uint32_t task;
};

}  // namespace rushlight::vulkan

#pragma once

// Branches, loops, and the links between data and sizes.

#include "base/function_ref.h"
#include "ir/graph.h"
#include "steps/external.h"

namespace rushlight::ir {

inline constexpr Primitive kYield{"yield", Role::kEffect};
/// In the blocks of a loop, the carried value number `Source::kIndex`.
inline constexpr Primitive kParameter{"parameter", Role::kSource};

/// Has a block for each branch. Where their results differ in size, the size depends on the data.
inline constexpr Primitive kIf{"if"};
Values branch(Value condition, FunctionRef<Values()> if_true, FunctionRef<Values()> if_false);

/// Has a block for the condition and one for the body. Carried values keep their types.
inline constexpr Primitive kWhile{"while"};
Values loop(const Values& initial, FunctionRef<Value(const Values&)> condition,
            FunctionRef<Values(const Values&)> body);

/// A loop along the first axis of `scanned`. `body` gets the carried values and then one slice of each
/// scanned one. It gives the next carried values and then one slice of each result, whose whole types are
/// `stacked`.
Values scan(const Values& initial, const Values& scanned, const List<Type>& stacked,
            FunctionRef<Values(const Values&)> body);

struct Read {
  static constexpr steps::Integer kSymbol{"symbol"};
};
/// Sets its symbol to the one element of a tensor, which must lie within the bounds.
inline constexpr Primitive kRead{"read", Role::kEffect};
Size read(Value number, int64_t low = kInt64Min, int64_t high = kInt64Max);

struct Check {
  static constexpr steps::Integer kCondition{"condition"};
  static constexpr steps::Text kMessage{"message"};
};
/// Fails the run with the message unless the condition holds. One that never could is refused at once.
inline constexpr Primitive kCheck{"check", Role::kEffect};
void require(const Size& condition, const std::string& message);
/// Fails the run with the message if any element is true. Constants are trusted, since eager PyTorch would
/// have failed on them.
void forbid(Value is_wrong, const std::string& message);

/// Uses its inputs, so that no fusion or delegate hides them. It becomes no step.
inline constexpr Primitive kKeep{"keep", Role::kEffect};

inline constexpr Primitive kTap{"tap", Role::kEffect, &steps::Tap::kStep};

inline constexpr const Primitive& kDelegate = kPrimitive<steps::Delegation>;
/// A `delegate`'s place among the graph's partitions.
inline constexpr steps::Integer kPartitionNumber{"partition"};

/// A call of the user's kernel whose name is the attribute `kKernelName`.
inline constexpr Primitive kCustom{"custom", Role::kCompute, &steps::Custom::kStep};
inline constexpr steps::Text kKernelName{"(kernel)"};

struct TosaCustom {
  static constexpr steps::Text kName{"name"};
  static constexpr steps::Text kDomain{"domain"};
  static constexpr steps::Text kPayload{"payload"};
};
/// TOSA's `CUSTOM`, whose meaning a back end finds in its attributes. The CPU cannot run it.
inline constexpr Primitive kTosaCustom{"tosa_custom"};
Values tosa_custom(std::string name, std::string domain, std::string payload, Values inputs,
                   List<Type> outputs);

}  // namespace rushlight::ir

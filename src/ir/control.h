#pragma once

// Branches, loops, and the links between data and sizes.

#include "base/function_ref.h"
#include "ir/graph.h"

namespace rushlight::ir {

inline constexpr Primitive kYield{"yield", Role::kEffect};
/// In the blocks of a loop, the carried value number `index`.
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

/// Sets its `symbol` to the one element of a tensor, which must lie within the bounds.
inline constexpr Primitive kRead{"read", Role::kEffect};
Size read(Value number, int64_t low = kInt64Min, int64_t high = kInt64Max);

/// Fails the run with the message unless the condition holds. One that never could is refused at once.
inline constexpr Primitive kCheck{"check", Role::kEffect};
void require(const Size& condition, const std::string& message);

/// Uses its inputs, so that no fusion or delegate hides them. It becomes no step.
inline constexpr Primitive kKeep{"keep", Role::kEffect};

/// Its first input is the payload, and the attribute `partition` is its place among the graph's partitions.
inline constexpr Primitive kDelegate{"delegate", Role::kCompute, Layout::kRowMajor};

/// A call of the user's kernel whose name is the attribute `kKernelName`.
inline constexpr Primitive kCustom{"custom", Role::kCompute, Layout::kRowMajor};
inline constexpr std::string_view kKernelName = "(kernel)";

/// TOSA's `CUSTOM`, whose meaning a back end finds in its `name`, `domain` and `payload`. The CPU cannot run
/// it.
inline constexpr Primitive kTosaCustom{"tosa_custom"};
Values tosa_custom(std::string name, std::string domain, std::string payload, Values inputs,
                   List<Type> outputs);

}  // namespace rushlight::ir

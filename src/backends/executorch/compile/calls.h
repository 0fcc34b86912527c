#pragma once

// Turns primitives into `custom` nodes that call ExecuTorch's operators.

#include "ir/call.h"
#include "ir/ops.h"

namespace rushlight::executorch {

using namespace ir;  // NOLINT(google-build-using-namespace)

/// The start of the names of the operators whose result is a number, and no tensor.
inline constexpr std::string_view kNumberOperators = "executorch_prim::";

/// `op` is like "aten::add.out", or "add.out" for short. The operands are all its parameters but the tensors
/// that it writes to. Throws unless stock ExecuTorch has the kernel.
Values call(std::string_view op, const List<Operand>& operands, const List<Type>& results);
/// With one result, of the node's type.
Values call(std::string_view op, const List<Operand>& operands, const Node& node);

[[noreturn]] void lacks(std::string_view what);

/// A primitive and its lowering. That may build other primitives, or give nothing if it does not apply.
using Lowering = std::pair<const Primitive*, Values (*)(const Node&)>;

/// Arithmetic on sizes that have been converted to floats.
List<Lowering> number_lowerings();
List<Lowering> elementwise_lowerings();
List<Lowering> indexing_lowerings();
List<Lowering> layer_lowerings();

}  // namespace rushlight::executorch

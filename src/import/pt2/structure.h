#pragma once

// How the module's own arguments and results relate to the flat inputs and outputs.

#include "import/pt2/archive.h"

namespace rushlight::import::pt2 {

/// Followed by an input's name, a guard that says that its strides matter. rushlight.compile adds these.
inline constexpr std::string_view kLayoutGuard = "strides as exported: ";

/// By name, the inputs whose strides matter, each with its axes from the outermost in memory at export.
std::map<std::string, ir::Ints> find_fixed_layouts(const Archive& archive);

/// The JSON that docs/format.md describes. The operands are the user's, in order, literals included.
std::string describe_structure(const Archive& archive, const List<Operand>& inputs,
                               const List<Operand>& outputs);

/// Makes the run check the archive's guards. `arguments` are the values of the user's inputs.
void require_guards(const Archive& archive, const List<aten::Argument>& arguments);

}  // namespace rushlight::import::pt2

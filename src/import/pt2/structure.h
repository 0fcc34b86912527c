#pragma once

// How the module's own arguments and results relate to the flat inputs and outputs.

#include "import/pt2/archive.h"

namespace rushlight::import::pt2 {

/// The JSON that docs/format.md describes. The operands are the user's, in order, literals included.
std::string describe_structure(const Archive& archive, const List<Operand>& inputs,
                               const List<Operand>& outputs);

/// Makes the run check the archive's guards. `arguments` are the values of the user's inputs.
void require_guards(const Archive& archive, const List<aten::Argument>& arguments);

}  // namespace rushlight::import::pt2

#pragma once

#include "base/function_ref.h"
#include "import/number.h"

namespace rushlight::import::pt2 {

/// Gives the value of a symbol such as `s0`, or of a reference to an input such as `L['x'].size()[0]`.
using Resolver = FunctionRef<Number(std::string_view name)>;

/// Evaluates Python text: an archive has sizes as SymPy's constructors, and ranges and guards as infix.
Number evaluate(std::string_view text, Resolver resolve);

}  // namespace rushlight::import::pt2

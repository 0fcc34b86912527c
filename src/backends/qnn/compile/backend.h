#pragma once

#include "compiler/backend.h"

namespace rushlight::qnn {

/// `soc` is such as "SM8650". Its payload is a context binary.
extern const compiler::TargetFamily kTargets;

}  // namespace rushlight::qnn

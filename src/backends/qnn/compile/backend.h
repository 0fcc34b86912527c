#pragma once

#include "compiler/backend.h"

namespace rushlight::qnn {

/// For a name such as "qnn:SM8650". Its payload is a context binary.
extern const compiler::TargetFamily kTargets;

}  // namespace rushlight::qnn

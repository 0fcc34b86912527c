#pragma once

#include "compiler/backend.h"

namespace rushlight::vgf {

/// Its payload is the file that Arm's model converter makes of our TOSA.
extern const compiler::TargetFamily kTargets;

}  // namespace rushlight::vgf

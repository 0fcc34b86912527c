#pragma once

#include "compiler/backend.h"

namespace rushlight::ethos_u {

/// For a name such as "ethos-u55-128". It lowers to TOSA, and has Arm's Vela compile that.
extern const compiler::TargetFamily kTargets;

}  // namespace rushlight::ethos_u

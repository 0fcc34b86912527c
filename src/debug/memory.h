#pragma once

#include <string>

#include "format/plan.h"

namespace rushlight::debug {

/// The arena as SVG: steps go across and addresses up, and each buffer is a box. It is empty if there is
/// none.
std::string draw_arena(const plan::Plan& plan);

}  // namespace rushlight::debug

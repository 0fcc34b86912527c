#pragma once

#include "compiler/backend.h"

namespace rushlight::vgf {

/// Its payload is the file that Arm's model converter makes of our TOSA.
std::shared_ptr<const compiler::Backend> make_backend();

}  // namespace rushlight::vgf

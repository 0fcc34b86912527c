#pragma once

// People type the names that we define in any case, and `~` where no shell expands it.

#include "rushlight/compiler.h"

namespace rushlight::driver {

/// With the names of targets and of choices as the rest of the compiler spells them.
CompileOptions in_usual_spelling(CompileOptions options);

/// With the home folder for a leading `~/`.
std::string with_home(const std::string& path);

}  // namespace rushlight::driver

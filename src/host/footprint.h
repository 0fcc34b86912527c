#pragma once

// What a program asks of a microcontroller's build and of its memory.

#include <optional>
#include <set>

#include "rushlight/runtime.h"

namespace rushlight::host {

/// The names of its kernels, and of the functions and back ends in those.
std::set<std::string> parts_used_by(const Program& program);

/// An arena that is enough for `rushlight_load_static`. There is none if a size varies, if the program needs
/// what such a model lacks, or if it is far too large for one.
std::optional<int64_t> static_arena_bytes(const Program& program);

}  // namespace rushlight::host

#pragma once

namespace rushlight {

/// Set once by a host that must look for Ctrl-C itself, as Python must. Long work asks it often.
inline bool (*interrupt_check)() = nullptr;

inline bool is_interrupted() { return interrupt_check != nullptr && interrupt_check(); }

}  // namespace rushlight

#pragma once

#define WIN32_LEAN_AND_MEAN
#ifndef NOMINMAX
#define NOMINMAX
#endif
#include <io.h>
#include <windows.h>

#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <system_error>

#ifdef __MINGW32__
// Its headers lack this part of Microsoft's C library.
extern "C" _invalid_parameter_handler _set_thread_local_invalid_parameter_handler(
    _invalid_parameter_handler handler);
#endif

namespace rushlight::os {

/// While it lives, the C library fails at a bad argument of this thread's. By default it ends the process.
struct LenientLibrary {
  _invalid_parameter_handler earlier = _set_thread_local_invalid_parameter_handler(
      [](const wchar_t*, const wchar_t*, const wchar_t*, unsigned, uintptr_t) {});

  ~LenientLibrary() { _set_thread_local_invalid_parameter_handler(earlier); }
};

/// It is invalid if the descriptor is not open.
inline HANDLE handle_of(int descriptor) {
  const LenientLibrary lenient;
  return reinterpret_cast<HANDLE>(_get_osfhandle(descriptor));  // NOLINT(performance-no-int-to-ptr)
}

/// Sets `errno` from the last error, and returns it.
inline int take_error() {
  if (GetLastError() == ERROR_SHARING_VIOLATION) return errno = EBUSY;
  const auto condition = std::system_category().default_error_condition(static_cast<int>(GetLastError()));
  return errno = condition.category() == std::generic_category() ? condition.value() : EIO;
}

/// Since 1970, from tenths of a microsecond since 1601.
inline int64_t nanoseconds(uint64_t ticks) {
  return static_cast<int64_t>((ticks - 116'444'736'000'000'000) * 100);
}

}  // namespace rushlight::os

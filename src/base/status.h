#pragma once

#include "rushlight/status.h"

/// Passes a failure on to the caller.
#define RL_TRY(expression)                                                         \
  do {                                                                             \
    if (::rushlight::Status status_ = (expression); !status_.ok()) return status_; \
  } while (false)

/// Fails with an `ErrorKind`, a message and its pieces unless the condition holds.
#define RL_REQUIRE(condition, kind, ...)                                                      \
  do {                                                                                        \
    if (!(condition)) return ::rushlight::failure(::rushlight::ErrorKind::kind, __VA_ARGS__); \
  } while (false)

/// For a condition that only a damaged file breaks. A small build gives its place instead of its text.
#ifdef __OPTIMIZE_SIZE__
#define RL_EXPECT(condition)                                              \
  do {                                                                    \
    if (!(condition)) return ::rushlight::unmet(__FILE_NAME__, __LINE__); \
  } while (false)
#else
#define RL_EXPECT(condition) RL_REQUIRE(condition, kFormat, "its plan is damaged: expected {}", #condition)
#endif

namespace rushlight {
[[gnu::cold]] Status unmet(const char* file, int line);
}  // namespace rushlight

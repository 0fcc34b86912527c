#pragma once

// For the layers above the core, which report failures as exceptions.

#include <fmt/core.h>

#include "base/interrupt.h"
#include "base/status.h"

namespace rushlight {

template <class... Arguments>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<const Arguments&...> format,
                       const Arguments&... arguments) {
  throw Error(kind, fmt::vformat(format, fmt::make_format_args(arguments...)));
}

template <class... Arguments>
[[noreturn]] void unsupported(fmt::format_string<const Arguments&...> format, const Arguments&... arguments) {
  fail<Arguments...>(ErrorKind::kUnsupported, format, arguments...);
}

template <class... Arguments>
[[noreturn]] void malformed(fmt::format_string<const Arguments&...> format, const Arguments&... arguments) {
  fail<Arguments...>(ErrorKind::kFormat, format, arguments...);
}

inline void throw_if_failed(const Status& status) {
  if (!status.ok()) throw Error(status.kind(), std::string(status.message()));
}

inline void throw_if_interrupted() {
  if (is_interrupted()) throw Error(ErrorKind::kFailure, "the work was interrupted");
}

/// For what the core calls.
template <class Body>
Status without_throwing(Body body) try {
  body();
  return {};
} catch (const Error& error) {
  return failure(error.kind(), "{}", std::string_view(error.what()));
} catch (const std::exception& error) {
  return failure(ErrorKind::kFailure, "{}", std::string_view(error.what()));
}

}  // namespace rushlight

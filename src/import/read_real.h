#pragma once

#ifdef __APPLE__
#include <xlocale.h>
#endif

#include <cerrno>
#include <cmath>
#include <cstdlib>
#include <string>

#include "base/read_number.h"

namespace rushlight {

/// As `read_number`, which Apple's library lacks for floats before macOS 26.
inline size_t read_real(std::string_view text, double& number) {
#ifdef __APPLE__
  constexpr size_t kLongest = 400;
  const std::string copy(text.substr(0, kLongest));
  char* end = nullptr;
  errno = 0;
  number = strtod_l(copy.c_str(), &end, LC_C_LOCALE);
  return errno == ERANGE && std::isinf(number) ? 0 : end - copy.c_str();
#else
  return read_number(text, number);
#endif
}

}  // namespace rushlight

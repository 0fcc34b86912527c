#pragma once

// For the layers above the core. JSON is read with simdjson; what little we write needs only quoting.

#include <fmt/core.h>

#include <string>

namespace rushlight {

inline std::string json_string(std::string_view text) {
  std::string quoted = "\"";
  for (char letter : text) {
    if (letter == '"' || letter == '\\') quoted += '\\';
    quoted += static_cast<unsigned char>(letter) < 0x20 ? fmt::format("\\u{:04x}", static_cast<int>(letter))
                                                        : std::string(1, letter);
  }
  return quoted + '"';
}

}  // namespace rushlight

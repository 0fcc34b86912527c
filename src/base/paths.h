#pragma once

// Our text is UTF-8. On Windows, a path's own conversions use the code page of the app instead.

#include <filesystem>
#include <string>

namespace rushlight {

inline std::filesystem::path to_path(std::string_view text) {
  return std::u8string(text.begin(), text.end());
}

inline std::string to_utf8(const std::filesystem::path& path) {
  const std::u8string text = path.u8string();
  return {text.begin(), text.end()};
}

}  // namespace rushlight

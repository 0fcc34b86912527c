#pragma once

// For the layers above the core. Only ASCII letters change, whatever the locale.

#include <filesystem>
#include <string>

#include "base/paths.h"

namespace rushlight {

inline std::string lower_case(std::string_view text) {
  std::string result(text);
  for (char& letter : result) {
    if ('A' <= letter && letter <= 'Z') letter += 'a' - 'A';
  }
  return result;
}

inline std::string upper_case(std::string_view text) {
  std::string result(text);
  for (char& letter : result) {
    if ('a' <= letter && letter <= 'z') letter -= 'a' - 'A';
  }
  return result;
}

/// Such as ".npy", in lower case.
inline std::string ending_of(const std::filesystem::path& path) {
  return lower_case(to_utf8(path.extension()));
}

}  // namespace rushlight

#pragma once

// For the layers above the core.

#include <string>
#include <vector>

namespace rushlight {

/// `show(item)` for each item, with `separator` between them.
template <class Items, class Show>
std::string join(const Items& items, std::string_view separator, Show show) {
  std::string text;
  for (std::string_view gap; const auto& item : items) {
    text += gap;
    text += show(item);
    gap = separator;
  }
  return text;
}

template <class Items>
std::string join(const Items& items, std::string_view separator = ", ") {
  return join(items, separator, [](const auto& item) {
    if constexpr (std::is_arithmetic_v<std::decay_t<decltype(item)>>) {
      return std::to_string(item);
    } else {
      return item;
    }
  });
}

/// The pieces between separators, leaving out empty ones.
inline std::vector<std::string_view> split(std::string_view text, std::string_view separator) {
  std::vector<std::string_view> pieces;
  while (!text.empty()) {
    const size_t end = std::min(text.find(separator), text.size());
    if (end > 0) pieces.push_back(text.substr(0, end));
    text.remove_prefix(std::min(end + separator.size(), text.size()));
  }
  return pieces;
}

struct Utf8Character {
  /// U+FFFD unless it is whole.
  char32_t code;
  /// How many bytes are a valid start of it, and how many it needs.
  size_t valid;
  size_t needed;

  bool is_whole() const { return valid == needed; }
};

/// The first of some text that is not empty.
inline Utf8Character decode_utf8(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return {lead, 1, 1};
  if (lead < 0xC2 || lead > 0xF4) return {U'\uFFFD', 0, 1};
  const size_t needed = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  char32_t code = lead & (0xFF >> needed);
  // The range of the second byte rules out overlong forms, surrogates and what lies beyond Unicode.
  int low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  int high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  for (size_t valid = 1; valid < needed; ++valid, low = 0x80, high = 0xBF) {
    const int byte = valid < text.size() ? static_cast<unsigned char>(text[valid]) : 0;
    if (byte < low || byte > high) return {U'\uFFFD', valid, needed};
    code = code << 6 | (byte & 0x3F);
  }
  return {code, needed, needed};
}

/// Takes one character off the front. A byte that is no part of valid UTF-8 comes as U+FFFD.
inline char32_t take_character(std::string_view& text) {
  const Utf8Character first = decode_utf8(text);
  text.remove_prefix(first.is_whole() ? first.needed : 1);
  return first.code;
}

/// Valid UTF-8, in which each character is replaced by what `escape` gives, unless that is empty.
template <class Escape>
std::string escaped(std::string_view text, Escape escape) {
  std::string result;
  while (!text.empty()) {
    const char* start = text.data();
    const char32_t letter = take_character(text);
    const std::string other = escape(letter);
    result += !other.empty() ? other : letter == U'\uFFFD' ? "\uFFFD" : std::string(start, text.data());
  }
  return result;
}

/// Spells out the characters that would steer a terminal, or turn the direction of a line.
inline std::string printable(std::string_view text, bool keeps_lines = false) {
  return escaped(text, [keeps_lines](char32_t letter) {
    const bool steers = letter < 0x20 || (0x7F <= letter && letter < 0xA0) ||
                        (0x2028 <= letter && letter <= 0x202E) || (0x2066 <= letter && letter <= 0x2069) ||
                        letter == 0xFFFE || letter == 0xFFFF;
    std::string code = steers && !(keeps_lines && letter == '\n') ? "\\u" : "";
    for (int shift = 12; !code.empty() && shift >= 0; shift -= 4)
      code += "0123456789abcdef"[letter >> shift & 15];
    return code;
  });
}

/// One word for a shell.
inline std::string shell_word(std::string_view text) {
  std::string word = "'";
  for (const char letter : text) word += letter == '\'' ? std::string(R"('\'')") : std::string(1, letter);
  return word + "'";
}

}  // namespace rushlight

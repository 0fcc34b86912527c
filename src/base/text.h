#pragma once

// For the layers above the core.

#include <bit>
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

/// Takes one character off the front. A byte that is no part of valid UTF-8 comes as U+FFFD.
inline char32_t take_character(std::string_view& text) {
  constexpr char32_t kLeastByLength[] = {0, 0, 0x80, 0x800, 0x10000};
  const auto byte = [&](size_t place) { return static_cast<unsigned char>(text[place]); };
  const size_t length = std::max(std::countl_one(byte(0)), 1);
  char32_t letter = byte(0) & (0xFF >> length);
  bool is_valid = byte(0) < 0x80 || (2 <= length && length <= std::min<size_t>(text.size(), 4));
  for (size_t i = 1; is_valid && i < length; ++i) {
    is_valid = byte(i) >> 6 == 2;
    letter = letter << 6 | (byte(i) & 0x3F);
  }
  is_valid = is_valid && letter >= kLeastByLength[length] && letter <= 0x10FFFF && letter >> 11 != 0x1B;
  text.remove_prefix(is_valid ? length : 1);
  return is_valid ? letter : U'\uFFFD';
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

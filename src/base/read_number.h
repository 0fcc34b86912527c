#pragma once

#include <charconv>
#include <string_view>

namespace rushlight {

/// Returns how many characters at the start spell the number. With none, or too large a one, that is 0.
template <class Number>
size_t read_number(std::string_view text, Number& number) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() ? end - text.data() : 0;
}

}  // namespace rushlight

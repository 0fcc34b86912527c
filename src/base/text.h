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

}  // namespace rushlight

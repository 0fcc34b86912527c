#pragma once

// Writes JSON, for the layers above the core. It is read with simdjson.

#include <fmt/core.h>

#include <cmath>
#include <optional>

#include "base/text.h"

namespace rushlight {

inline std::string json_string(std::string_view text) {
  const auto escape = [](char32_t letter) {
    if (letter == '"' || letter == '\\') return std::string{'\\', static_cast<char>(letter)};
    const bool is_control = letter < 0x20 || (0x7F <= letter && letter < 0xA0);
    return is_control ? fmt::format("\\u{:04x}", static_cast<uint32_t>(letter)) : std::string();
  };
  return '"' + escaped(text, escape) + '"';
}

/// A value, as its text. A number that is not finite is null.
class Json {
 public:
  using Fields = std::initializer_list<std::pair<std::string_view, Json>>;

  Json() = default;
  // NOLINTBEGIN(google-explicit-constructor)
  Json(const std::convertible_to<std::string_view> auto& text) : text_(json_string(text)) {}
  Json(std::integral auto number) : text_(fmt::format("{}", number)) {}
  Json(std::floating_point auto number) : text_(std::isfinite(number) ? fmt::format("{}", number) : "null") {}
  template <class T>
  Json(const std::optional<T>& maybe) : text_(maybe ? Json(*maybe).text_ : "null") {}
  // NOLINTEND(google-explicit-constructor)

  static Json object(Fields fields = {}) { return of_text("{}").with(fields); }

  template <class Items, class Convert>
  static Json list(const Items& items, Convert convert) {
    return of_text("[" + join(items, ", ", [&](const auto& item) { return Json(convert(item)).text_; }) +
                   "]");
  }

  template <class Items>
  static Json list(const Items& items) {
    return list(items, [](const auto& item) { return Json(item); });
  }

  /// From pairs of a name and a value.
  template <class Entries>
  static Json map(const Entries& entries) {
    Json all = object();
    for (const auto& [name, value] : entries) all = std::move(all).with({{name, value}});
    return all;
  }

  /// This object with more fields.
  Json with(Fields fields) && {
    text_.pop_back();
    for (const auto& [name, value] : fields)
      text_ += (text_.size() > 1 ? ", " : "") + json_string(name) + ": " + value.text_;
    return of_text(std::move(text_) + "}");
  }

  const std::string& text() const { return text_; }

 private:
  static Json of_text(std::string text) {
    Json value;
    value.text_ = std::move(text);
    return value;
  }

  std::string text_ = "null";
};

}  // namespace rushlight

#pragma once

// For the layers that link simdjson.

#include <simdjson.h>

#include <optional>

#include "base/throw.h"

namespace rushlight {

using JsonElement = simdjson::dom::element;

/// `otherwise` stands for a field that is absent or null.
template <class T>
T field(JsonElement object, std::string_view key, std::optional<T> otherwise = std::nullopt) {
  T value{};
  const simdjson::error_code error = object[key].get(value);
  if (error == simdjson::SUCCESS) return value;
  if (otherwise && (error == simdjson::NO_SUCH_FIELD || object[key].is_null())) return *otherwise;
  malformed("'{}' {}", key, error == simdjson::NO_SUCH_FIELD ? "is missing" : "has the wrong type");
}

}  // namespace rushlight

#pragma once

#include <map>
#include <string>

#include "rushlight/bytes.h"

namespace rushlight::serve {

/// The fields of a body in multipart/form-data, by name.
using Form = std::multimap<std::string, Bytes, std::less<>>;

/// Throws an input error if it is none.
Form read_form(std::string_view content_type, const Bytes& body);

/// Empty if it is absent.
inline std::string_view field_of(const Form& form, std::string_view name) {
  const auto found = form.find(name);
  return found != form.end() ? found->second.text() : "";
}

}  // namespace rushlight::serve

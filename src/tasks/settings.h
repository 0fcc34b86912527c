#pragma once

// For reading a task's settings, which docs/format.md describes.

#include "base/throw.h"
#include "text/tokenizer/tokenizer.h"
#include "text/value.h"

namespace rushlight::tasks {

using text::Tokens;
using text::Value;

inline int64_t bounded(const Value& number, std::string_view name, int64_t least, int64_t most) {
  const int64_t value = number.integer(name);
  if (value < least || value > most)
    fail(ErrorKind::kInput, "{} is {}, and not from {} to {}", name, value, least, most);
  return value;
}

inline int64_t setting(const Value& settings, std::string_view name, int64_t least, int64_t most) {
  return bounded(settings[name], name, least, most);
}

inline int32_t token_in(const Value& number, int64_t count = INT32_MAX) {
  return static_cast<int32_t>(bounded(number, "a token", 0, count - 1));
}

inline Tokens tokens_in(const Value& list, int64_t count = INT32_MAX) {
  Tokens tokens;
  for (const Value& each : list.list("tokens")) tokens.push_back(token_in(each, count));
  return tokens;
}

inline std::vector<std::string> texts_in(const Value& list) {
  std::vector<std::string> texts;
  for (const Value& each : list.list("labels")) texts.push_back(each.text("a label"));
  return texts;
}

}  // namespace rushlight::tasks

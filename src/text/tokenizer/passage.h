#pragma once

#include <string>
#include <vector>

namespace rushlight::text {

/// Of bytes.
struct Span {
  size_t begin = 0;
  size_t end = 0;
};

/// Text on its way to tokens.
struct Passage {
  std::string text;
  /// For each byte, the character of the user's text that it comes from. It is empty unless offsets are
  /// wanted.
  std::vector<Span> origins;

  std::string_view view(Span span) const {
    return std::string_view(text).substr(span.begin, span.end - span.begin);
  }
  Span origin(Span span) const { return {origins[span.begin].begin, origins[span.end - 1].end}; }

  Passage part(Span span) const {
    Passage result;
    result.copy(*this, span);
    return result;
  }
  void copy(const Passage& from, Span span) {
    text += from.view(span);
    if (!from.origins.empty())
      origins.insert(origins.end(), from.origins.data() + span.begin, from.origins.data() + span.end);
  }
  /// Adds text that stands for the byte `at` of another passage.
  void add(std::string_view more, const Passage& from, size_t at) {
    text += more;
    if (!from.origins.empty()) origins.resize(text.size(), from.origins[at]);
  }
};

}  // namespace rushlight::text

#pragma once

#include <string>
#include <vector>

namespace rushlight::debug {

/// Text that stays text in HTML and SVG, between tags or in quotes.
std::string markup(std::string_view text);

struct Table {
  std::string title;
  std::vector<std::string> headings;
  /// So many columns at the start hold numbers.
  size_t number_count = 0;
  std::vector<std::vector<std::string>> rows;
  /// In a terminal. A page has them all.
  size_t most_rows = 15;

  /// Both are empty if there is no row.
  std::string text() const;
  std::string html() const;
};

}  // namespace rushlight::debug

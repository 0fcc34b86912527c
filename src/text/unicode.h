#pragma once

#include <memory>
#include <string>
#include <vector>

namespace rushlight::text {

/// Throws unless it is UTF-8. `role` is for the message.
void expect_utf8(std::string_view text, std::string_view role);

/// Of the character at the start of valid text.
size_t character_bytes(std::string_view text);
size_t character_count(std::string_view text);

/// Takes the whole characters from the front of `bytes`. What can never become one gives U+FFFD, and so does
/// an unfinished one if `is_last`.
std::string take_characters(std::string& bytes, bool is_last);

/// `form` is "NFC", "NFD", "NFKC" or "NFKD".
std::string normalized(std::string_view text, std::string_view form);

std::string utf8_of(char32_t character);
char32_t to_upper(char32_t character);
char32_t to_lower(char32_t character);
/// Whether it is neither a control, nor a separator other than the space, nor unassigned.
bool is_printable(char32_t character);
bool is_space(char32_t character);

// Valid text without Unicode's white space at one end.
std::string_view trim_front(std::string_view text);
std::string_view trim_back(std::string_view text);

/// A regular expression for Oniguruma, which the `tokenizers` library uses too.
class Pattern {
 public:
  struct Part {
    size_t begin;
    size_t end;
    bool matches;
  };

  explicit Pattern(std::string_view pattern);

  /// The matches in valid text, which may be empty, and what lies between them.
  std::vector<Part> divide(std::string_view text) const;

 private:
  std::shared_ptr<void> code_;
};

}  // namespace rushlight::text

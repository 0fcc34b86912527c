#include "text/unicode.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <utf8proc.h>

#include <array>

#include "base/throw.h"

namespace rushlight::text {
namespace {

const uint8_t* bytes_of(std::string_view text) {
  return reinterpret_cast<const uint8_t*>(text.empty() ? "" : text.data());
}

struct Front {
  /// How many bytes are the start of a character, and how many it needs.
  size_t valid;
  size_t needed;
};

Front front_of(std::string_view text) {
  const uint8_t* bytes = bytes_of(text);
  const uint8_t lead = bytes[0];
  if (lead < 0x80) return {1, 1};
  if (lead < 0xc2 || lead > 0xf4) return {0, 1};
  Front front{1, lead < 0xe0 ? 2U : lead < 0xf0 ? 3U : 4U};
  // The second byte rules out long forms, surrogates and what lies beyond Unicode.
  uint8_t low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
  uint8_t high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
  for (; front.valid < std::min(front.needed, text.size()) && low <= bytes[front.valid] &&
         bytes[front.valid] <= high;
       ++front.valid) {
    low = 0x80;
    high = 0xbf;
  }
  return front;
}

bool starts_with_space(std::string_view text) {
  utf8proc_int32_t character = 0;
  utf8proc_iterate(bytes_of(text), std::ssize(text), &character);
  const utf8proc_category_t category = utf8proc_category(character);
  return (character >= '\t' && character <= '\r') || character == 0x85 ||
         (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

std::string pcre2_message(int code) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

}  // namespace

size_t character_bytes(std::string_view text) { return std::min(front_of(text).needed, text.size()); }

void expect_utf8(std::string_view text, std::string_view role) {
  for (size_t at = 0; at < text.size(); at += character_bytes(text.substr(at))) {
    const Front front = front_of(text.substr(at));
    if (front.valid != front.needed) fail(ErrorKind::kInput, "{} is not UTF-8, at byte {}", role, at);
  }
}

std::string take_characters(std::string& bytes, bool is_last) {
  std::string whole;
  std::string_view rest = bytes;
  while (!rest.empty()) {
    const Front front = front_of(rest);
    if (front.valid < front.needed && front.valid == rest.size() && !is_last) break;
    whole += front.valid == front.needed ? rest.substr(0, front.valid) : "\uFFFD";
    rest.remove_prefix(std::max<size_t>(front.valid, 1));
  }
  bytes.erase(0, bytes.size() - rest.size());
  return whole;
}

std::string normalized(std::string_view text, std::string_view form) {
  const int options = UTF8PROC_STABLE | (form.ends_with('C') ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
                      (form.starts_with("NFK") ? UTF8PROC_COMPAT : 0);
  utf8proc_uint8_t* result = nullptr;
  const utf8proc_ssize_t size =
      utf8proc_map(bytes_of(text), std::ssize(text), &result, static_cast<utf8proc_option_t>(options));
  const std::unique_ptr<void, void (*)(void*)> owner(result, std::free);
  if (size < 0) fail(ErrorKind::kFailure, "cannot normalize the text: {}", utf8proc_errmsg(size));
  return {reinterpret_cast<const char*>(result), static_cast<size_t>(size)};
}

std::string_view trim_front(std::string_view text) {
  while (!text.empty() && starts_with_space(text)) text.remove_prefix(character_bytes(text));
  return text;
}

std::string_view trim_back(std::string_view text) {
  for (size_t last = text.size(); last-- > 0;) {
    if ((text[last] & 0xc0) == 0x80) continue;
    if (!starts_with_space(text.substr(last))) break;
    text = text.substr(0, last);
  }
  return text;
}

Pattern::Pattern(std::string_view pattern) {
  int error = 0;
  PCRE2_SIZE place = 0;
  pcre2_code* code = pcre2_compile(bytes_of(pattern), pattern.size(),
                                   PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error,
                                   &place, nullptr);
  if (code == nullptr)
    unsupported("the tokenizer's pattern '{}' is not supported: {}", pattern, pcre2_message(error));
  code_ = std::shared_ptr<pcre2_code>(code, pcre2_code_free);
}

std::vector<Pattern::Part> Pattern::divide(std::string_view text) const {
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  std::vector<Part> parts;
  for (size_t done = 0; done < text.size();) {
    const int found = pcre2_match(static_cast<const pcre2_code*>(code_.get()), bytes_of(text), text.size(),
                                  done, PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, match.get(), nullptr);
    if (found < 0 && found != PCRE2_ERROR_NOMATCH)
      fail(ErrorKind::kFailure, "the tokenizer cannot split the text: {}", pcre2_message(found));
    const PCRE2_SIZE* ends = pcre2_get_ovector_pointer(match.get());
    const bool matches = found >= 0 && done <= ends[0] && ends[0] < ends[1];
    if (!matches || ends[0] > done) parts.push_back({done, matches ? ends[0] : text.size(), false});
    if (matches) parts.push_back({ends[0], ends[1], true});
    done = parts.back().end;
  }
  return parts;
}

}  // namespace rushlight::text

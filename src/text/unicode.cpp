#include "text/unicode.h"

#include <oniguruma.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <mutex>

#include "base/text.h"
#include "base/throw.h"

namespace rushlight::text {
namespace {

const uint8_t* bytes_of(std::string_view text) {
  return reinterpret_cast<const uint8_t*>(text.empty() ? "" : text.data());
}

bool starts_with_space(std::string_view text) { return is_space(decode_utf8(text).code); }

bool is_separator(utf8proc_category_t category) {
  return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

std::string oniguruma_message(int code, OnigErrorInfo details = {}) {
  std::array<OnigUChar, ONIG_MAX_ERROR_MESSAGE_LEN> message{};
  onig_error_code_to_str(message.data(), code, &details);
  return reinterpret_cast<const char*>(message.data());
}

}  // namespace

size_t character_bytes(std::string_view text) { return std::min(decode_utf8(text).needed, text.size()); }

size_t character_count(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; });
}

void expect_utf8(std::string_view text, std::string_view role) {
  for (size_t at = 0; at < text.size(); at += character_bytes(text.substr(at))) {
    if (!decode_utf8(text.substr(at)).is_whole())
      fail(ErrorKind::kInput, "{} is not UTF-8, at byte {}", role, at);
  }
}

std::string take_characters(std::string& bytes, bool is_last) {
  std::string whole;
  std::string_view rest = bytes;
  while (!rest.empty()) {
    const Utf8Character front = decode_utf8(rest);
    if (!front.is_whole() && front.valid == rest.size() && !is_last) break;
    whole += front.is_whole() ? rest.substr(0, front.valid) : "\uFFFD";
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

std::string utf8_of(char32_t character) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  return {bytes.begin(),
          bytes.begin() + utf8proc_encode_char(static_cast<utf8proc_int32_t>(character), bytes.data())};
}

char32_t to_upper(char32_t character) { return utf8proc_toupper(static_cast<utf8proc_int32_t>(character)); }
char32_t to_lower(char32_t character) { return utf8proc_tolower(static_cast<utf8proc_int32_t>(character)); }

bool is_printable(char32_t character) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(character));
  return character == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

bool is_space(char32_t character) {
  return (character >= '\t' && character <= '\r') || character == 0x85 ||
         is_separator(utf8proc_category(static_cast<utf8proc_int32_t>(character)));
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
  // Oniguruma trusts its text to be well encoded. It recurses through nested groups and their calls.
  constexpr unsigned kMostDepth = 128;
  expect_utf8(pattern, "a pattern of the tokenizer");
  if (pattern.find("\\g<") != std::string_view::npos || pattern.find("\\g'") != std::string_view::npos)
    unsupported("the tokenizer's pattern '{:.200}' calls a group, which is not supported", pattern);
  // Its settings are those of the whole process.
  static std::mutex settings;
  const std::lock_guard lock(settings);
  OnigEncoding encoding = ONIG_ENCODING_UTF8;
  onig_initialize(&encoding, 1);
  const unsigned earlier_depth = onig_get_parse_depth_limit();
  onig_set_parse_depth_limit(kMostDepth);
  OnigRegex code = nullptr;
  OnigErrorInfo details{};
  const int error = onig_new(&code, bytes_of(pattern), bytes_of(pattern) + pattern.size(), ONIG_OPTION_NONE,
                             encoding, ONIG_SYNTAX_ONIGURUMA, &details);
  onig_set_parse_depth_limit(earlier_depth);
  if (error != ONIG_NORMAL)
    unsupported("the tokenizer's pattern '{:.200}' is not supported: {}", pattern,
                oniguruma_message(error, details));
  code_ = std::shared_ptr<OnigRegexType>(code, onig_free);
}

std::vector<Pattern::Part> Pattern::divide(std::string_view text) const {
  if (text.size() > INT_MAX)
    fail(ErrorKind::kInput, "the text has {} bytes, which is over 2 GB", text.size());
  const std::unique_ptr<OnigRegion, void (*)(OnigRegion*)> match(
      onig_region_new(), [](OnigRegion* region) { onig_region_free(region, 1); });
  const uint8_t* first = bytes_of(text);
  const uint8_t* last = first + text.size();
  const auto is_boundary = [&](size_t at) { return at == text.size() || (text.at(at) & 0xc0) != 0x80; };
  std::vector<Part> parts;
  size_t done = 0;
  for (size_t from = 0; !text.empty();) {
    const int found = onig_search(static_cast<OnigRegex>(code_.get()), first, last, first + from, last,
                                  match.get(), ONIG_OPTION_NONE);
    if (found == ONIG_MISMATCH) break;
    if (found < 0)
      fail(ErrorKind::kFailure, "the tokenizer cannot split the text: {}", oniguruma_message(found));
    const size_t end = std::clamp<size_t>(match->end[0], from, text.size());
    const size_t begin = std::clamp<size_t>(match->beg[0], done, end);
    if (!is_boundary(begin) || !is_boundary(end)) unsupported("the tokenizer's pattern splits a character");
    // As in the library, an empty match counts unless it touches the one before.
    if (end == done && !parts.empty()) {
      if (from == text.size()) break;
      from += character_bytes(text.substr(from));
      continue;
    }
    if (begin > done) parts.push_back({done, begin, false});
    parts.push_back({begin, end, true});
    from = done = end;
  }
  if (done < text.size()) parts.push_back({done, text.size(), false});
  return parts;
}

}  // namespace rushlight::text

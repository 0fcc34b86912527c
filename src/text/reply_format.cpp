#include "text/reply_format.h"

#include <algorithm>

#include "base/throw.h"

namespace rushlight::text {
namespace {

constexpr std::string_view kBlanks = " \t\r\n";
constexpr size_t kNowhere = std::string_view::npos;

size_t skip_blanks(std::string_view text, size_t at) {
  return std::min(text.find_first_not_of(kBlanks, at), text.size());
}

/// Of the tag or the byte at a place.
size_t end_of_item(std::string_view text, size_t at) {
  return text[at] == Tokenizer::kTagStart ? std::min(text.find(Tokenizer::kTagEnd, at), text.size() - 1) + 1
                                          : at + 1;
}

}  // namespace

ReplyFormat::ReplyFormat(const Value& stored, const Tokenizer& tokenizer) {
  const auto field = [&](std::string_view part, std::string_view name) {
    const Value& value = stored[part][name];
    return value.is_given() ? tokenizer.with_tags(value.text()) : "";
  };
  reasoning = {field("reasoning", "open"), field("reasoning", "close"), field("reasoning", "answer")};
  if (!stored["calls"].is_given()) return;
  const auto of_calls = [&](std::string_view name) { return field("calls", name); };
  calls = {of_calls("first"),       of_calls("next"),          of_calls("end"),
           of_calls("name_key"),    of_calls("arguments_key"), of_calls("middle"),
           of_calls("key_open"),    of_calls("key_close"),     of_calls("text_key_close"),
           of_calls("value_close"), of_calls("quote"),         stored["calls"]["is_json"].is_true()};
}

MarkerMatch match_marker(std::string_view marker, std::string_view text) {
  size_t at = 0;
  for (size_t place = skip_blanks(marker, 0); place < marker.size();) {
    at = skip_blanks(text, at);
    if (at == text.size()) return {.may_follow = true};
    const size_t end = end_of_item(text, at);
    if (marker.substr(place).starts_with(text.substr(at, end - at))) {
      place = skip_blanks(marker, place + end - at);
    } else if (text[at] != Tokenizer::kTagStart) {
      return {};
    }
    at = end;
  }
  return {.length = at};
}

size_t find_marker(std::string_view marker, std::string_view text, bool is_all) {
  marker.remove_prefix(skip_blanks(marker, 0));
  if (marker.empty()) return text.size();
  const std::string_view start = marker.substr(0, end_of_item(marker, 0));
  for (size_t at = 0; at < text.size(); at = end_of_item(text, at)) {
    const MarkerMatch match =
        text.substr(at).starts_with(start) ? match_marker(marker, text.substr(at)) : MarkerMatch();
    if (match.length > 0 || (match.may_follow && !is_all)) return at;
  }
  return text.size();
}

std::string without_tags(std::string_view text) {
  std::string plain;
  for (size_t at = 0; at < text.size(); at = end_of_item(text, at)) {
    if (text[at] != Tokenizer::kTagStart) plain += text[at];
  }
  return plain;
}

Tools read_tools(const Value& tools) {
  Tools all;
  for (const Value& tool : tools.list("tools")) {
    const Value& function = tool.dict("a tool").find("function") != nullptr ? tool["function"] : tool;
    const std::string& name = function["name"].text("a tool's name");
    if (name.empty() || name.find_first_of(kBlanks) != kNowhere)
      fail(ErrorKind::kInput, "a tool's name must be one word, but is '{:.80}'", name);
    all[name] = function["parameters"];
  }
  return all;
}

}  // namespace rushlight::text

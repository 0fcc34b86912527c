#pragma once

// How a model marks its reasoning and its tool calls. The compiler finds that from the chat template, and
// docs/format.md describes the fields. In each of them, special tokens have their tags.

#include "rushlight/text.h"
#include "text/tokenizer/tokenizer.h"
#include "text/value.h"

namespace rushlight::text {

struct ReasoningFormat {
  /// Both are empty if the model does not reason.
  std::string open;
  std::string close;
  /// What may stand before the answer.
  std::string answer;
};

struct CallFormat {
  /// What stands before the first call, between two, and after the last.
  std::string first;
  std::string next;
  std::string end;
  /// If they are not empty, a call is a JSON object with these keys. If they are, it starts with its name.
  std::string name_key;
  std::string arguments_key;
  /// Between the name and the arguments.
  std::string middle;
  /// If `value_close` is not empty, each argument stands between tags. If it is, all stand in brackets, as in
  /// JSON or Python.
  std::string key_open;
  std::string key_close;
  std::string text_key_close;
  std::string value_close;
  /// It may stand around a string, beside the usual quotes.
  std::string quote;
  bool is_json = false;
};

struct ReplyFormat {
  ReplyFormat() = default;
  ReplyFormat(const Value& stored, const Tokenizer& tokenizer);

  ReasoningFormat reasoning;
  std::optional<CallFormat> calls;
};

/// How a marker stands at the start of a text. White space counts in neither, nor do other special tokens.
struct MarkerMatch {
  /// 0 unless it is there whole.
  size_t length = 0;
  /// Whether more text could complete it.
  bool may_follow = false;
};
MarkerMatch match_marker(std::string_view marker, std::string_view text);

/// Where a marker first stands, or where it may be starting; or else the text's end.
size_t find_marker(std::string_view marker, std::string_view text, bool is_all);

std::string without_tags(std::string_view text);

/// The name and the parameters' schema of each tool.
using Tools = std::map<std::string, Value, std::less<>>;
Tools read_tools(const Value& tools);

/// Takes the calls that the text starts with, and leaves the rest of it.
std::vector<ToolCall> take_calls(std::string_view& text, const CallFormat& format, const Tools& tools);

}  // namespace rushlight::text

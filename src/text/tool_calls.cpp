// Reads the tool calls that a model has written.

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "base/throw.h"
#include "text/grammar/rules.h"
#include "text/reply_format.h"

namespace rushlight::text {
namespace {

using Kind = Value::Kind;
constexpr size_t kNowhere = std::string_view::npos;

bool is_word_byte(char byte) {
  return std::isalnum(static_cast<unsigned char>(byte)) != 0 ||
         std::string_view("_.-+$").find(byte) != kNowhere ||
         ((byte & 0x80) != 0 && byte != Tokenizer::kTagStart);
}

/// Undefined unless it is JSON.
Value parsed(std::string_view json) {
  Value value;
  std::ignore = without_throwing([&] { value = parse_json(json, ""); });
  return value;
}

class CallReader {
 public:
  CallReader(std::string_view text, const CallFormat& format) : rest(text), format_(format) {}

  bool take(std::string_view marker) {
    const size_t length = match_marker(marker, rest).length;
    rest.remove_prefix(length);
    return length > 0;
  }

  std::optional<ToolCall> read_call(const Tools& tools) {
    Value name;
    Value arguments;
    skip_blanks();
    if (!format_.name_key.empty()) {
      // Some models put a special token before a call that their template leaves out.
      if (rest.starts_with(Tokenizer::kTagStart)) take_bytes(rest.find(Tokenizer::kTagEnd) + 1);
      const Value call = read_literal();
      name = call[format_.name_key];
      arguments = Dict();
      for (const std::string_view key : {std::string_view("parameters"), std::string_view("arguments"),
                                         std::string_view(format_.arguments_key)}) {
        if (call[key].is_given()) arguments = call[key];
      }
      if (arguments.is(Kind::kText)) arguments = parsed(arguments.text());
    } else {
      name = take_name(tools);
      const auto tool = tools.find(name.text());
      arguments = format_.value_close.empty() ? read_bracketed()
                                              : read_tagged(tool != tools.end() ? tool->second : Value());
    }
    if (!name.is(Kind::kText) || name.text().empty() || !arguments.is(Kind::kDict)) return std::nullopt;
    // Without a marker, only its name tells a call from an answer in JSON.
    if (format_.first.empty() && !tools.contains(name.text())) return std::nullopt;
    return ToolCall{"", name.text(), to_json(arguments)};
  }

  std::string_view rest;

 private:
  std::string_view take_bytes(size_t count) {
    const std::string_view taken = rest.substr(0, count);
    rest.remove_prefix(taken.size());
    return taken;
  }
  void skip_blanks() { take_bytes(rest.find_first_not_of(" \t\r\n")); }
  std::string_view take_name(const Tools& tools) {
    size_t length = std::ranges::find_if_not(rest, is_word_byte) - rest.begin();
    for (const auto& [name, parameters] : tools)
      length = std::max(length, rest.starts_with(name) ? name.size() : 0);
    return take_bytes(length);
  }
  /// A bare key may have spaces.
  std::string_view take_word() {
    return trim_back(take_bytes(
        std::ranges::find_if_not(rest, [](char byte) { return byte == ' ' || is_word_byte(byte); }) -
        rest.begin()));
  }

  /// As JSON. Python's may have other quotes, and a model may leave a line break as it is.
  std::string read_string() {
    const char quote = take_bytes(1)[0];
    std::string json = "\"";
    while (!rest.empty() && rest[0] != quote) {
      const std::string_view item = take_bytes(rest[0] == '\\' ? 2 : 1);
      const bool needs_escape = item == "\"" || static_cast<unsigned char>(item[0]) < ' ';
      json += item == "\\'"   ? "'"
              : item == "\\x" ? "\\u00"
              : needs_escape  ? fmt::format("\\u{:04x}", +item[0])
                              : std::string(item);
    }
    return take_bytes(1).empty() ? json : without_tags(json) + '"';
  }

  /// One value of JSON, or of its dialects: with Python's words and calls, bare keys, or the format's own
  /// quotes.
  Value read_literal() {
    std::string json;
    int depth = 0;
    bool is_call = false;
    do {
      skip_blanks();
      if (rest.empty()) return {};
      if (!format_.quote.empty() && rest.starts_with(format_.quote)) {
        take_bytes(format_.quote.size());
        json += to_json(without_tags(take_bytes(rest.find(format_.quote))));
        take_bytes(format_.quote.size());
      } else if (rest[0] == '"' || rest[0] == '\'') {
        json += read_string();
      } else if (const std::string_view word = take_word(); !word.empty()) {
        skip_blanks();
        const bool is_key = rest.starts_with(':') || rest.starts_with('=');
        json += is_key            ? to_json(word)
                : word == "True"  ? "true"
                : word == "False" ? "false"
                : word == "None"  ? "null"
                                  : std::string(word);
        json += ' ';
      } else {
        const char sign = take_bytes(1)[0];
        is_call |= json.empty() && sign == '(';
        depth += std::string_view("{[(").find(sign) != kNowhere   ? 1
                 : std::string_view("}])").find(sign) != kNowhere ? -1
                                                                  : 0;
        // The parentheses of a call hold its keywords, and any others a tuple.
        json += sign == '('   ? (json.empty() ? '{' : '[')
                : sign == ')' ? (depth == 0 && is_call ? '}' : ']')
                : sign == '=' ? ':'
                              : sign;
      }
    } while (depth > 0);
    return parsed(json);
  }

  Value read_bracketed() {
    // Some formats put a number or a type between the name and the arguments.
    constexpr size_t kMostGap = 80;
    const size_t start = rest.find_first_of("{(");
    if (start > format_.middle.size() + kMostGap) return {};
    take_bytes(start);
    return read_literal();
  }

  Value read_tagged(const Value& schema) {
    take(format_.middle);
    Dict arguments;
    while (take(format_.key_open)) {
      const size_t end = std::min(find_marker(format_.key_close, rest, true),
                                  find_marker(format_.text_key_close, rest, true));
      const std::string key(trim_front(trim_back(without_tags(take_bytes(end)))));
      // Few formats say whether a value is text. With the others, the tool's schema does.
      const bool is_marked = format_.text_key_close != format_.key_close;
      const bool may_be_text = take(format_.text_key_close) || !take(format_.key_close);
      const unsigned types = !may_be_text ? kAnyType & ~kString
                             : is_marked  ? unsigned{kString}
                                          : SchemaReader(schema).possible_types(schema["properties"][key]);
      std::string value = without_tags(take_bytes(find_marker(format_.value_close, rest, true)));
      if (!take(format_.value_close)) return {};
      if (format_.key_close.ends_with('\n') && value.starts_with('\n')) value.erase(0, 1);
      if (format_.value_close.starts_with('\n') && value.ends_with('\n')) value.pop_back();
      if (value.starts_with(kRawOpen) && value.ends_with(kRawClose))
        value = value.substr(kRawOpen.size(), value.size() - kRawOpen.size() - kRawClose.size());
      CallReader inner(value, format_);
      const Value literal = inner.read_literal();
      inner.skip_blanks();
      const bool is_text = (types & kString) != 0 && (types & ~kString & type_of(literal)) == 0;
      arguments.set(key, literal.is_defined() && inner.rest.empty() && !is_text ? literal : Value(value));
    }
    return arguments;
  }

  /// As in XML.
  static constexpr std::string_view kRawOpen = "<![CDATA[";
  static constexpr std::string_view kRawClose = "]]>";

  const CallFormat& format_;
};

}  // namespace

std::vector<ToolCall> take_calls(std::string_view& text, const CallFormat& format, const Tools& tools) {
  std::vector<ToolCall> calls;
  CallReader reader(text, format);
  reader.take(format.first);
  while (const std::optional<ToolCall> call = reader.read_call(tools)) {
    const std::string_view after = reader.rest;
    const bool has_more = reader.take(format.next);
    // Where the template shows no second call, a model may write one all the same.
    const bool may_have_more = format.next.empty() && format.value_close.empty();
    if (may_have_more) std::ignore = reader.take(";") || reader.take(",");
    const std::string_view next = std::exchange(reader.rest, after);
    const MarkerMatch ending = match_marker(format.end, after);
    // Tags may have been cut off after any argument, so only the end shows that none is missing.
    const bool is_closed = format.value_close.empty() || has_more || ending.length > 0 || format.end.empty();
    if (!is_closed) break;
    calls.push_back(*call);
    text = ending.may_follow ? "" : after.substr(ending.length);
    if (!has_more && (!may_have_more || ending.length > 0)) break;
    reader.rest = next;
  }
  return calls;
}

}  // namespace rushlight::text

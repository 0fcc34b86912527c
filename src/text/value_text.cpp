// Writes values as Python does, since that is what a chat template's model was trained on. Texts keep their
// marks.

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/text.h"
#include "base/throw.h"
#include "text/unicode.h"
#include "text/value.h"

namespace rushlight::text {
namespace {

using Kind = Value::Kind;

std::string number_text(const Value& number) {
  if (number.is_whole()) return std::to_string(number.integer());
  if (number.digits() != nullptr) return *number.digits();
  const std::string text = fmt::format("{}", number.real());
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

/// `escape` gives what stands for a character, or nothing if it stands for itself.
template <class Escape>
void add_quoted(MarkedText& out, const MarkedText& text, std::string_view quote, Escape escape) {
  out.add(quote);
  for (size_t at = 0, end = 0; at < text.size(); at = end) {
    const std::string_view rest = std::string_view(text.text).substr(at);
    end = at + character_bytes(rest);
    const char32_t letter = decode_utf8(rest).code;
    const size_t known = std::u32string_view(U"\n\r\t\\").find(letter);
    const std::string other = known != std::u32string_view::npos ? std::string{'\\', "nrt\\"[known]}
                              : letter == char32_t(quote[0])     ? '\\' + std::string(quote)
                                                                 : escape(static_cast<uint32_t>(letter));
    if (other.empty()) {
      out.add(text, at, end);
    } else {
      out.add(other, text.mark(at));
    }
    expect_room(out.size());
  }
  out.add(quote);
}

class JsonWriter {
 public:
  explicit JsonWriter(const JsonStyle& style) : style_(style) {}

  void write(const Value& value) {
    switch (value.kind()) {
      case Kind::kNone: out.add("null"); break;
      case Kind::kBool: out.add(value.is_true() ? "true" : "false"); break;
      case Kind::kInteger:
      case Kind::kReal: write_number(value); break;
      case Kind::kText: write_text(value.marked()); break;
      case Kind::kList:
        write_items("[", "]", value.list().size(), [&](size_t i) { write(value.list()[i]); });
        break;
      case Kind::kDict: write_dict(value.dict()); break;
      default: fail(ErrorKind::kInput, "a value that is {} cannot be written as JSON", value.kind_name());
    }
  }

  MarkedText out;

 private:
  void write_number(const Value& value) {
    const double number = value.real();
    out.add(std::isfinite(number) ? number_text(value)
            : std::isnan(number)  ? "NaN"
            : number > 0          ? "Infinity"
                                  : "-Infinity");
  }

  void write_text(const MarkedText& text) {
    add_quoted(out, text, "\"", [&](uint32_t code) -> std::string {
      if (code == '\b' || code == '\f') return code == '\b' ? "\\b" : "\\f";
      if (code >= ' ' && (code < 0x7f || !style_.is_ascii)) return "";
      if (code < 0x10000) return fmt::format("\\u{:04x}", code);
      return fmt::format("\\u{:04x}\\u{:04x}", 0xd7c0 + (code >> 10), 0xdc00 + (code & 0x3ff));
    });
  }

  void write_dict(const Dict& dict) {
    std::vector<Dict::Entry> entries;
    for (const auto& [key, item] : dict)
      entries.emplace_back(key.is(Kind::kText) ? key : Value(to_json(key)), item);
    if (style_.sorts_keys)
      std::ranges::sort(entries, {}, [](const Dict::Entry& entry) { return entry.first.text(); });
    write_items("{", "}", entries.size(), [&](size_t i) {
      write(entries[i].first);
      out.add(style_.colon);
      write(entries[i].second);
    });
  }

  template <class WriteItem>
  void write_items(std::string_view open, std::string_view close, size_t count, WriteItem write_item) {
    out.add(open);
    ++level_;
    for (size_t i = 0; i < count; ++i) {
      if (i > 0) out.add(style_.comma);
      break_line();
      write_item(i);
    }
    --level_;
    if (count > 0) break_line();
    out.add(close);
  }

  void break_line() {
    expect_room(out.size() + (style_.indent ? style_.indent->size() * level_ : 0));
    if (!style_.indent) return;
    out.add("\n");
    for (int i = 0; i < level_; ++i) out.add(*style_.indent, Mark::kPlain);
  }

  const JsonStyle& style_;
  int level_ = 0;
};

void add_repr(MarkedText& out, const Value& value) {
  expect_room(out.size());
  std::string_view gap;
  const auto separate = [&] { out.add(std::exchange(gap, ", ")); };
  if (value.is(Kind::kText)) {
    const std::string& text = value.text();
    const bool is_double = text.find('\'') != std::string::npos && text.find('"') == std::string::npos;
    add_quoted(out, value.marked(), is_double ? "\"" : "'", [](uint32_t code) -> std::string {
      if (is_printable(code)) return "";
      return code < 0x100     ? fmt::format("\\x{:02x}", code)
             : code < 0x10000 ? fmt::format("\\u{:04x}", code)
                              : fmt::format("\\U{:08x}", code);
    });
  } else if (value.is(Kind::kList)) {
    const bool is_tuple = value.flavour() == Value::Flavour::kTuple;
    out.add(is_tuple ? "(" : "[");
    for (const Value& item : value.list()) {
      separate();
      add_repr(out, item);
    }
    out.add(!is_tuple ? "]" : value.list().size() == 1 ? ",)" : ")");
  } else if (value.is(Kind::kDict)) {
    out.add("{");
    for (const auto& [key, item] : value.dict()) {
      separate();
      add_repr(out, key);
      add_repr(out.add(": "), item);
    }
    out.add("}");
  } else if (value.is(Kind::kBool)) {
    out.add(value.is_true() ? "True" : "False");
  } else if (value.is_number()) {
    out.add(number_text(value));
  } else if (value.is_given()) {
    fail(ErrorKind::kInput, "{} cannot be written", value.kind_name());
  } else {
    out.add(value.is_defined() ? "None" : "Undefined");
  }
}

}  // namespace

void expect_room(size_t bytes) {
  if (bytes > kMostTextBytes) fail(ErrorKind::kInput, "a text would have more than {} bytes", kMostTextBytes);
}

MarkedText to_marked_json(const Value& value, const JsonStyle& style) {
  JsonWriter writer(style);
  writer.write(value);
  return std::move(writer.out);
}

MarkedText to_text(const Value& value) {
  if (value.is(Kind::kText)) return value.marked();
  MarkedText out;
  if (value.is_defined()) add_repr(out, value);
  return out;
}

}  // namespace rushlight::text

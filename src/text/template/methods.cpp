// The methods of Python's strings, lists and dicts.

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "base/throw.h"
#include "text/template/builtins.h"
#include "text/unicode.h"

namespace rushlight::text {
namespace {

using Kind = Value::Kind;
using A = const Arguments&;
constexpr size_t kNowhere = std::string::npos;

const MarkedText& own(A a) { return a[0].marked("what the method is called on"); }
const std::string& argument(A a, size_t index = 1) { return a[index].text("the method's argument"); }
const Dict& own_dict(A a) { return a[0].dict("what the method is called on"); }

/// The character at a place.
std::string_view letter_at(std::string_view text, size_t at) {
  return text.substr(at, character_bytes(text.substr(at)));
}

bool is_blank(std::string_view letter) {
  const char32_t code = decode_utf8(letter).code;
  return is_space(code) || (0x1c <= code && code <= 0x1f);
}

template <bool kFront, bool kBack>
Value strip(A a) {
  const std::string& text = own(a).text;
  const auto goes = [&](size_t at) {
    return a[1].is_given() ? argument(a).find(letter_at(text, at)) != kNowhere
                           : is_blank(letter_at(text, at));
  };
  size_t begin = 0;
  size_t end = text.size();
  while (kFront && begin < end && goes(begin)) begin += letter_at(text, begin).size();
  for (size_t last = end; kBack && last-- > begin;) {
    if ((text[last] & 0xc0) == 0x80) continue;
    if (!goes(last)) break;
    end = last;
  }
  return own(a).part(begin, end);
}

/// Where a text's separators start and end. Without one, those are the runs of white space.
std::vector<std::pair<size_t, size_t>> separators_in(A a, bool is_from_back) {
  const std::string& text = own(a).text;
  std::vector<std::pair<size_t, size_t>> found;
  if (!a[1].is_given()) {
    for (size_t at = 0; at < text.size(); at += letter_at(text, at).size()) {
      if (!is_blank(letter_at(text, at))) continue;
      if (found.empty() || found.back().second != at) found.emplace_back(at, at);
      found.back().second += letter_at(text, at).size();
    }
    if (is_from_back) std::ranges::reverse(found);
    return found;
  }
  const std::string& gap = argument(a);
  if (gap.empty()) fail(ErrorKind::kInput, "a separator is empty");
  for (size_t at = is_from_back ? text.rfind(gap) : text.find(gap); at != kNowhere;) {
    found.emplace_back(at, at + gap.size());
    a.budget.spend(4);
    at = !is_from_back      ? text.find(gap, at + gap.size())
         : at >= gap.size() ? text.rfind(gap, at - gap.size())
                            : kNowhere;
  }
  return found;
}

template <bool kFromBack>
Value split_text(A a) {
  const MarkedText& text = own(a);
  int64_t left = a[2].is_given() ? a[2].integer() : -1;
  List parts;
  size_t begin = 0;
  size_t end = text.size();
  const auto add = [&](size_t from, size_t to) {
    a.budget.spend(8);
    if (from < to || a[1].is_given()) parts.emplace_back(text.part(from, to));
  };
  for (const auto& [from, to] : separators_in(a, kFromBack)) {
    const bool is_at_edge = !a[1].is_given() && (kFromBack ? to == end : from == begin);
    if (!is_at_edge && left-- == 0) break;
    kFromBack ? add(to, std::exchange(end, from)) : add(std::exchange(begin, to), from);
  }
  add(begin, end);
  if (kFromBack) std::ranges::reverse(parts);
  return parts;
}

Value split_lines(A a) {
  constexpr std::u32string_view kBreaks = U"\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029";
  const std::string_view text = own(a).text;
  List lines;
  size_t begin = 0;
  for (size_t at = 0, next = 0; at < text.size(); at = next) {
    next = at + (text.substr(at, 2) == "\r\n" ? 2 : letter_at(text, at).size());
    if (kBreaks.find(decode_utf8(text.substr(at)).code) == kNowhere) continue;
    a.budget.spend(8);
    lines.emplace_back(own(a).part(std::exchange(begin, next), a[1].is_true() ? next : at));
  }
  if (begin < text.size()) lines.emplace_back(own(a).part(begin));
  return lines;
}

Value join_texts(A a) {
  MarkedText out;
  bool is_first = true;
  for (const Value& item : items_of(a[1])) {
    if (!std::exchange(is_first, false)) out.add(own(a));
    expect_room(out.add(item.marked("what is joined")).size());
  }
  return out;
}

Value replace(A a) {
  const List parts =
      argument(a).empty() ? items_of(a[0]) : call_method("split", {a[0], a[1], a[3]}, a.budget).list();
  MarkedText joined = call_method("join", {a[2], parts}, a.budget).marked();
  if (!argument(a).empty()) return joined;
  return parts.empty() ? a[2] : Value(MarkedText(a[2].marked()).add(joined).add(a[2].marked()));
}

/// `is_upper` is told whether a letter comes first in its text, and in its word.
Value change_case(A a, bool (*is_upper)(bool starts_text, bool starts_word)) {
  const MarkedText& text = own(a);
  MarkedText out;
  bool starts_word = true;
  for (size_t at = 0; at < text.size(); at += letter_at(text.text, at).size()) {
    const char32_t letter = decode_utf8(letter_at(text.text, at)).code;
    const bool raises = is_upper(at == 0, starts_word);
    out.add(raises && letter == U'ß' ? (is_upper(false, false) ? "SS" : "Ss")
                                     : utf8_of(raises ? to_upper(letter) : to_lower(letter)),
            text.mark(at));
    starts_word = to_upper(letter) == to_lower(letter);
  }
  return out;
}

template <bool kAtEnd>
Value has_affix(A a) {
  const std::string text = slice_of(own(a), a[2], a[3], {}).text();
  return std::ranges::any_of(a[1].is(Kind::kList) ? a[1].list() : List{a[1]}, [&](const Value& affix) {
    return kAtEnd ? text.ends_with(affix.text("the suffix")) : text.starts_with(affix.text("the prefix"));
  });
}

template <bool kFromBack>
Value find(A a) {
  if (a[0].is(Kind::kList)) {
    a.budget.spend(a[0].weight() / 4);
    const auto found = std::ranges::find(a[0].list(), a[1]);
    return found != a[0].list().end() ? found - a[0].list().begin() : -1;
  }
  const std::string searched = slice_of(own(a), a[2], a[3], {}).text();
  const size_t at = kFromBack ? searched.rfind(argument(a)) : searched.find(argument(a));
  if (at == kNowhere) return -1;
  return length_of(a[0]) - length_of(slice_of(a[0], a[2], {}, {})) + length_of(searched.substr(0, at));
}

Value index_of(A a) {
  Value found = find<false>(a);
  if (found.integer() < 0) fail(ErrorKind::kInput, "what `index` looks for is not there");
  return found;
}

Value count(A a) {
  if (!a[0].is(Kind::kList)) return separators_in(a, false).size();
  a.budget.spend(a[0].weight() / 4);
  return std::ranges::count(a[0].list(), a[1]);
}

/// Its fields have a number, a name or nothing.
Value format(A a) {
  const MarkedText& text = own(a);
  MarkedText out;
  size_t next = 0;
  size_t done = 0;
  for (size_t at = 0; (at = text.text.find_first_of("{}", done)) != kNowhere;) {
    out.add(text, done, at);
    if (text.text[at + 1] == text.text[at]) {
      out.add(text, at, at + 1);
      done = at + 2;
      continue;
    }
    done = text.text.find('}', at + 1) + 1;
    const std::string field = done != 0 ? text.text.substr(at + 1, done - at - 2) : "?";
    const bool is_digit = field.size() == 1 && std::isdigit(static_cast<unsigned char>(field[0])) != 0;
    const size_t place = 1 + (is_digit ? field[0] - '0' : field.empty() ? next++ : a.values.size());
    const Value* value = place < a.values.size() ? &a[place] : a.keywords.find(field);
    if (value == nullptr || done == 0)
      fail(ErrorKind::kInput, "the format '{:.80}' does not suit its values", text.text);
    expect_room(out.add(to_text(*value)).size());
  }
  return std::move(out.add(text, done));
}

Value get(A a) {
  a.budget.spend_on(a[1]);
  const Value* found = own_dict(a).find_any(a[1]);
  return found != nullptr ? *found : a.values.size() > 2 ? a[2] : Value(nullptr);
}

template <bool kKeys, bool kValues>
Value entries(A a) {
  List all;
  for (const auto& [key, value] : own_dict(a)) {
    a.budget.spend(4);
    all.push_back(!kValues ? key : !kKeys ? value : Value(List{key, value}, Value::Flavour::kTuple));
  }
  return all;
}

constexpr Builtin kMethods[] = {
    {"strip", "", strip<true, true>},
    {"lstrip", "", strip<true, false>},
    {"rstrip", "", strip<false, true>},
    {"split", "sep maxsplit", split_text<false>},
    {"rsplit", "sep maxsplit", split_text<true>},
    {"splitlines", "keepends", split_lines},
    {"join", "", join_texts},
    {"replace", "", replace},
    {"upper", "", [](A a) { return change_case(a, [](bool, bool) { return true; }); }},
    {"lower", "", [](A a) { return change_case(a, [](bool, bool) { return false; }); }},
    {"capitalize", "",
     [](A a) { return change_case(a, [](bool starts_text, bool) { return starts_text; }); }},
    {"title", "", [](A a) { return change_case(a, [](bool, bool starts_word) { return starts_word; }); }},
    {"startswith", "", has_affix<false>},
    {"endswith", "", has_affix<true>},
    {"removeprefix", "",
     [](A a) -> Value { return own(a).part(own(a).text.starts_with(argument(a)) ? argument(a).size() : 0); }},
    {"removesuffix", "",
     [](A a) -> Value {
       return own(a).part(0, own(a).size() - (own(a).text.ends_with(argument(a)) ? argument(a).size() : 0));
     }},
    {"find", "", find<false>},
    {"rfind", "", find<true>},
    {"index", "", index_of},
    {"count", "", count},
    {"format", "*", format},
    {"get", "", get},
    {"items", "", entries<true, true>},
    {"keys", "", entries<true, false>},
    {"values", "", entries<false, true>},
    {"copy", "", [](A a) { return a[0]; }}};

}  // namespace

Builtins template_methods() { return kMethods; }

Value call_method(std::string_view name, List values, Budget& budget) {
  return find_builtin(kMethods, name)->call(std::move(values), {}, budget);
}

}  // namespace rushlight::text

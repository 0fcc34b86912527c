// Jinja's filters and functions, and those that transformers adds.

#include <algorithm>
#include <cmath>
#include <ctime>
#include <utility>

#include "base/text.h"
#include "base/throw.h"
#include "os/platform.h"
#include "text/template/builtins.h"
#include "text/unicode.h"

namespace rushlight::text {
namespace {

using Kind = Value::Kind;
using Flavour = Value::Flavour;
using A = const Arguments&;

Value generator(List items) { return {std::move(items), Flavour::kGenerator}; }

Value on_text(A a, std::string_view method) {
  List values = a.values;
  values[0] = to_text(a[0]);
  return call_method(method, std::move(values), a.budget);
}

/// For a path with dots, a number, or nothing.
Value attribute_of(Value item, const Value& path) {
  if (!path.is(Kind::kText)) return path.is_given() ? item_of(item, path) : item;
  for (const std::string_view name : split(path.text(), ".")) {
    const bool is_index = name.size() == 1 && std::isdigit(static_cast<unsigned char>(name[0])) != 0;
    item = item_of(item, is_index ? Value(name[0] - '0') : Value(name));
  }
  return item;
}

/// Each item with what it is compared by.
std::vector<Dict::Entry> keyed(A a, const Value& items, const Value& path, const Value& is_case_sensitive) {
  std::vector<Dict::Entry> all;
  for (const Value& item : items_of(items)) {
    const Value key = attribute_of(item, path);
    // Sorting reads each key some tens of times.
    a.budget.spend(8 + key.weight());
    all.emplace_back(
        key.is(Kind::kText) && !is_case_sensitive.is_true() ? call_method("lower", {key}, a.budget) : key,
        item);
  }
  return all;
}

List sorted(std::vector<Dict::Entry> all, bool is_reversed) {
  std::ranges::stable_sort(all, [&](const Dict::Entry& a, const Dict::Entry& b) {
    return is_reversed ? is_less(b.first, a.first) : is_less(a.first, b.first);
  });
  List items;
  for (const auto& [key, item] : all) items.push_back(item);
  return items;
}

Value dictsort(A a) {
  return sorted(keyed(a, call_method("items", {a[0]}, a.budget), a[2] == "value" ? 1 : 0, a[1]),
                a[3].is_true());
}

Value unique(A a) {
  Dict seen;
  List items;
  for (const auto& [key, item] : keyed(a, a[0], a[2], a[1])) {
    a.budget.spend(key.is(Kind::kText) ? 0 : std::ssize(items) * key.weight());
    if (seen.find_any(key) == nullptr) items.push_back(item);
    seen.set(key, true);
  }
  return generator(items);
}

Value apply(Builtins table, A a, const Value& item, size_t name_place) {
  const Builtin* builtin = find_builtin(table, a[name_place].text("the name of a filter or a test"));
  if (builtin == nullptr || builtin->names == "map")
    fail(ErrorKind::kInput, "there is no filter or test '{}'", a[name_place].text());
  List values{item};
  values.insert(values.end(), a.values.begin() + static_cast<ptrdiff_t>(name_place) + 1, a.values.end());
  a.budget.spend(32);
  return builtin->call(std::move(values), a.keywords, a.budget);
}

template <bool kKeeps, bool kByAttribute>
Value select(A a) {
  constexpr size_t kTestPlace = kByAttribute ? 2 : 1;
  List items = a[0].is_true() ? items_of(a[0]) : List();
  std::erase_if(items, [&](const Value& item) {
    const Value tested = kByAttribute ? attribute_of(item, a[1]) : item;
    return (a.values.size() > kTestPlace ? apply(template_tests(), a, tested, kTestPlace) : tested)
               .is_true() != kKeeps;
  });
  return generator(items);
}

Value map(A a) {
  List items = a[0].is_true() ? items_of(a[0]) : List();
  const Value* path = a.values.size() == 1 ? a.keywords.find("attribute") : nullptr;
  const Value* otherwise = a.keywords.find("default");
  for (Value& item : items) {
    item = path != nullptr ? attribute_of(item, *path) : apply(template_filters(), a, item, 1);
    if (path != nullptr && otherwise != nullptr && !item.is_defined()) item = *otherwise;
  }
  return generator(items);
}

Value join_items(A a) {
  List texts = items_of(a[0]);
  for (Value& item : texts) {
    a.budget.spend(4);
    a.budget.spend_on(item);
    item = to_text(attribute_of(item, a[2]));
  }
  return call_method("join", {to_text(a[1]), texts}, a.budget);
}

Value sum(A a) {
  Value total = a[2].is_defined() ? a[2] : Value(0);
  for (const Value& item : items_of(a[0]))
    total = find_builtin(template_operators(), "+")->call({total, attribute_of(item, a[1])}, {}, a.budget);
  return total;
}

/// A number of spaces, or the text itself.
std::string indentation(const Value& width) {
  constexpr int64_t kMostSpaces = 1024;
  return width.is(Kind::kText)
             ? width.text()
             : std::string(std::clamp<int64_t>(width.integer("an indent"), 0, kMostSpaces), ' ');
}

Value indent(A a) {
  const std::string gap = indentation(a[1].is_defined() ? a[1] : Value(4));
  MarkedText out;
  bool is_first = true;
  for (const Value& line :
       items_of(call_method("splitlines", {MarkedText(a[0].marked()).add("\n")}, a.budget))) {
    if (!is_first) out.add("\n");
    if (std::exchange(is_first, false) ? a[2].is_true() : line.is_true() || a[3].is_true())
      out.add(gap, Mark::kPlain);
    expect_room(out.add(line.marked()).size());
  }
  return out;
}

Value tojson(A a) {
  JsonStyle style{.is_ascii = a[1].is_true(), .sorts_keys = a[4].is_true()};
  if (a[2].is_given()) {
    style.indent = indentation(a[2]);
    style.comma = ",";
  }
  if (a[3].is_given()) {
    style.comma = item_of(a[3], 0).text("a separator");
    style.colon = item_of(a[3], 1).text("a separator");
  }
  return to_marked_json(a[0], style);
}

/// The number that a value is or spells, or undefined.
Value number_in(A a) {
  if (!a[0].is(Kind::kText)) return a[0].is_number() ? a[0] : Value();
  std::string text = call_method("strip", {a[0]}, a.budget).text();
  if (text.starts_with('+')) text.erase(0, 1);
  // JSON has no zeros in front, and no point without digits on both sides.
  const size_t first = text.starts_with('-') ? 1 : 0;
  while (text.size() > first + 1 && text[first] == '0' &&
         std::isdigit(static_cast<unsigned char>(text[first + 1])) != 0)
    text.erase(first, 1);
  if (text.size() > first + 1 && text[first] == '.') text.insert(first, "0");
  if (text.ends_with('.')) text += '0';
  Value number;
  std::ignore = without_throwing([&] { number = parse_json(text, ""); });
  return number.is(Kind::kInteger) || number.is(Kind::kReal) ? number : Value();
}

Value to_integer(A a) {
  const Value number = number_in(a);
  if (number.is_whole()) return number.integer();
  if (number.is_defined() && std::abs(number.real()) < 0x1p62) return static_cast<int64_t>(number.real());
  return a[1].is_defined() ? a[1] : Value(0);
}

Value to_real(A a) {
  const Value number = number_in(a);
  return number.is_defined() ? Value(number.real()) : a[1].is_defined() ? a[1] : Value(0.0);
}

Value title(A a) {
  // Unlike Python's, Jinja's words start only after these.
  constexpr std::string_view kGaps = "-({[< \t\n\r\v\f";
  const MarkedText text = to_text(a[0]);
  MarkedText out;
  for (size_t at = 0, end = 0; at < text.size(); at = end) {
    end = std::min(text.text.find_first_of(kGaps, at), text.size() - 1) + 1;
    a.budget.spend(32);
    const size_t rest = at + character_bytes(std::string_view(text.text).substr(at));
    out.add(call_method("upper", {text.part(at, rest)}, a.budget).marked());
    out.add(call_method("lower", {text.part(rest, std::max(rest, end))}, a.budget).marked());
  }
  return out;
}

Value listed(A a) {
  a.budget.spend(a[0].is(Kind::kText) ? 8 * a[0].weight() : 0);
  return items_of(a[0]);
}

Value otherwise(A a) {
  const bool is_missing = !a[0].is_defined() || (a[2].is_true() && !a[0].is_true());
  return !is_missing ? a[0] : a.values.size() > 1 ? a[1] : Value("");
}

constexpr Builtin kFilters[] = {
    {"abs", "",
     [](A a) { return a[0].real() < 0 ? find_builtin(template_operators(), "-")->function(a) : a[0]; }},
    {"capitalize", "", [](A a) { return on_text(a, "capitalize"); }},
    {"default d", "default_value boolean", otherwise},
    {"dictsort", "case_sensitive by reverse", dictsort},
    {"first", "", [](A a) { return item_of(listed(a), 0); }},
    {"float", "default", to_real},
    {"format", "", [](A a) { return formatted(to_text(a[0]), List(a.values.begin() + 1, a.values.end())); }},
    {"indent", "width first blank", indent},
    {"int", "default", to_integer},
    {"items", "",
     [](A a) {
       return generator(a[0].is_defined() ? call_method("items", {a[0]}, a.budget).list() : List());
     }},
    {"join", "d attribute", join_items},
    {"last", "", [](A a) { return item_of(listed(a), -1); }},
    {"length count", "", [](A a) -> Value { return length_of(a[0]); }},
    {"list", "", listed},
    {"lower", "", [](A a) { return on_text(a, "lower"); }},
    {"map", "*", map},
    {"max", "case_sensitive attribute",
     [](A a) { return item_of(sorted(keyed(a, a[0], a[2], a[1]), true), 0); }},
    {"min", "case_sensitive attribute",
     [](A a) { return item_of(sorted(keyed(a, a[0], a[2], a[1]), false), 0); }},
    {"reject", "", select<false, false>},
    {"rejectattr", "", select<false, true>},
    {"replace", "old new count",
     [](A a) {
       return call_method("replace", {to_text(a[0]), to_text(a[1]), to_text(a[2]), a[3]}, a.budget);
     }},
    {"reverse", "",
     [](A a) { return slice_of(a[0].is(Kind::kText) ? a[0] : generator(items_of(a[0])), {}, {}, -1); }},
    {"safe", "", [](A a) { return Value(to_text(a[0]), Flavour::kMarkup); }},
    {"select", "", select<true, false>},
    {"selectattr", "", select<true, true>},
    {"sort", "reverse case_sensitive attribute",
     [](A a) -> Value { return sorted(keyed(a, a[0], a[3], a[2]), a[1].is_true()); }},
    {"string", "", [](A a) { return a[0].is(Kind::kText) ? a[0] : Value(to_text(a[0])); }},
    {"sum", "attribute start", sum},
    {"title", "", title},
    {"tojson", "ensure_ascii indent separators sort_keys", tojson},
    {"trim", "chars", [](A a) { return on_text(a, "strip"); }},
    {"unique", "case_sensitive attribute", unique},
    {"upper", "", [](A a) { return on_text(a, "upper"); }}};

Value range(A a) {
  // As in Jinja's sandbox.
  constexpr int64_t kMostItems = 100'000;
  const auto bounded = [](const Value& value) {
    return std::clamp<int64_t>(value.integer("a bound of a range"), INT64_MIN / 4, INT64_MAX / 4);
  };
  const bool has_start = a.values.size() > 1;
  const int64_t stop = bounded(a[has_start ? 1 : 0]);
  const int64_t step = a.values.size() > 2 ? bounded(a[2]) : 1;
  List items;
  for (int64_t i = has_start ? bounded(a[0]) : 0; step >= 0 ? i < stop : i > stop; i += step) {
    if (std::ssize(items) == kMostItems)
      fail(ErrorKind::kInput, "a range has more than {} items", kMostItems);
    items.emplace_back(i);
  }
  return items;
}

Value make_dict(A a) {
  Dict entries;
  const Value pairs = a[0].is(Kind::kDict) ? call_method("items", {a[0]}, a.budget) : a[0];
  for (const Value& pair : items_of(pairs)) {
    const Value key = item_of(pair, 0);
    a.budget.spend(key.is(Kind::kText) ? 4 : static_cast<int64_t>(entries.size()) * key.weight());
    entries.set(key, item_of(pair, 1));
  }
  for (const auto& [key, value] : a.keywords) entries.set(key, value);
  return entries;
}

Value strftime_now(A a) { return os::local_time(a[0].text("a format of dates")); }

constexpr Builtin kFunctions[] = {
    {"dict", "*", make_dict},
    {"range", "", range},
    {"raise_exception", "", [](A a) -> Value { fail(ErrorKind::kInput, "{:.400}", to_text(a[0]).text); }},
    {"strftime_now", "", strftime_now}};

}  // namespace

Builtins template_filters() { return kFilters; }
Builtins template_functions() { return kFunctions; }

}  // namespace rushlight::text

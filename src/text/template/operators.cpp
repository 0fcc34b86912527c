// Python's operators and Jinja's tests.

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "base/throw.h"
#include "text/template/builtins.h"
#include "text/unicode.h"

namespace rushlight::text {
namespace {

using Kind = Value::Kind;
using Flavour = Value::Flavour;
using A = const Arguments&;

/// Of a list that a template makes.
constexpr int64_t kMostItems = 1 << 20;

void expect_items(int64_t count) {
  if (count > kMostItems) fail(ErrorKind::kInput, "a list would have more than {} items", kMostItems);
}

/// Where each character starts, and then the end.
std::vector<size_t> starts_of(const std::string& text) {
  std::vector<size_t> starts;
  for (size_t at = 0; at < text.size(); at += character_bytes(std::string_view(text).substr(at)))
    starts.push_back(at);
  starts.push_back(text.size());
  return starts;
}

Value whole(Checked number) {
  if (!number.ok()) fail(ErrorKind::kInput, "an integer overflows");
  return number.value();
}

bool are_whole(A a) { return a[0].is_whole() && a[1].is_whole(); }

/// What `safe` has marked escapes whatever is added to it.
MarkedText as_addend(const Value& value, bool is_markup) {
  const MarkedText& text = value.marked("what is added to a string");
  if (!is_markup || value.flavour() == Flavour::kMarkup) return text;
  constexpr std::string_view kEntities[] = {"&amp;", "&lt;", "&gt;", "&#34;", "&#39;"};
  MarkedText escaped;
  for (size_t at = 0; at < text.size(); ++at) {
    const size_t known = std::string_view("&<>\"'").find(text.text[at]);
    escaped.add(
        known != std::string_view::npos ? kEntities[known] : std::string_view(text.text).substr(at, 1),
        text.mark(at));
  }
  return escaped;
}

Value add(A a) {
  if (a[0].is(Kind::kText)) {
    const bool is_markup = a[0].flavour() == Flavour::kMarkup || a[1].flavour() == Flavour::kMarkup;
    return {std::move(as_addend(a[0], is_markup).add(as_addend(a[1], is_markup))),
            is_markup ? Flavour::kMarkup : Flavour::kPlain};
  }
  if (a[0].is(Kind::kList)) {
    List all = a[0].list();
    const List& more = a[1].list("what is added to a list");
    expect_items(std::ssize(all) + std::ssize(more));
    all.insert(all.end(), more.begin(), more.end());
    return {std::move(all), a[0].flavour()};
  }
  return are_whole(a) ? whole(Checked(a[0].integer()) + a[1].integer())
                      : Value(a[0].real("a term") + a[1].real("a term"));
}

Value subtract(const Value& a, const Value& b) {
  return a.is_whole() && b.is_whole() ? whole(Checked(b.integer()) * -1 + a.integer())
                                      : Value(a.real("a term") - b.real("a term"));
}

Value multiply(A a) {
  if (a[0].is_number() && a[1].is_number())
    return are_whole(a) ? whole(Checked(a[0].integer()) * a[1].integer()) : Value(a[0].real() * a[1].real());
  const Value& part = a[a[0].is_number() ? 1 : 0];
  const int64_t times = std::max<int64_t>(a[a[0].is_number() ? 0 : 1].integer("a factor"), 0);
  expect_items(times);
  expect_items(times * length_of(part));
  a.budget.spend(times);
  MarkedText text;
  List items;
  for (int64_t i = 0; i < times; ++i) {
    if (part.is(Kind::kText)) {
      text.add(part.marked());
    } else {
      items.insert(items.end(), part.list("a factor").begin(), part.list().end());
    }
  }
  return part.is(Kind::kText) ? Value(text) : Value(items);
}

double divisor_of(A a) {
  if (a[1].real("a divisor") == 0) fail(ErrorKind::kInput, "it divides by zero");
  return a[1].real();
}

Value remainder(A a) {
  if (a[0].is(Kind::kText))
    return formatted(a[0].marked(), a[1].flavour() == Flavour::kTuple ? a[1].list() : List{a[1]});
  const double divisor = divisor_of(a);
  if (!are_whole(a)) return a[0].real() - std::floor(a[0].real() / divisor) * divisor;
  const int64_t rest = a[1].integer() == -1 ? 0 : a[0].integer() % a[1].integer();
  return rest != 0 && (rest < 0) != (divisor < 0) ? rest + a[1].integer() : rest;
}

Value floor_divide(A a) {
  if (!are_whole(a)) return std::floor(a[0].real() / divisor_of(a));
  const int64_t multiple = subtract(a[0], remainder(a)).integer();
  return a[1].integer() == -1 ? subtract(0, multiple) : Value(multiple / a[1].integer());
}

Value power(A a) {
  const double result = std::pow(a[0].real(), a[1].real());
  if (!are_whole(a) || a[1].integer() < 0) return result;
  if (std::abs(result) > 0x1p53) fail(ErrorKind::kInput, "an integer overflows");
  return static_cast<int64_t>(result);
}

Value is_equal(A a) {
  a.budget.spend(std::min(a[0].weight(), a[1].weight()) / 4);
  return a[0] == a[1];
}

Value is_in(A a) {
  if (a[1].is(Kind::kText))
    return a[1].text().find(a[0].text("what is looked for in a string")) != std::string::npos;
  a.budget.spend(std::min(a[0].weight() * length_of(a[1]), a[1].weight()) / 4);
  if (a[1].is(Kind::kDict)) return a[1].dict().find_any(a[0]) != nullptr;
  return a[1].is_defined() && std::ranges::count(a[1].list(), a[0]) > 0;
}

bool compare(A a, size_t first) {
  a.budget.spend(std::min(a[0].weight(), a[1].weight()) / 4);
  return is_less(a[first], a[1 - first]);
}

template <Kind kKind>
Value has_kind(A a) {
  return a[0].is(kKind);
}

Value is_iterable(A a) {
  return !a[0].is_defined() || a[0].is(Kind::kText) || a[0].is(Kind::kList) || a[0].is(Kind::kDict);
}

constexpr Builtin kOperators[] = {
    {"+", "", add},
    {"-", "", [](A a) { return a.values.size() == 1 ? subtract(0, a[0]) : subtract(a[0], a[1]); }},
    {"*", "", multiply},
    {"/", "", [](A a) -> Value { return a[0].real() / divisor_of(a); }},
    {"//", "", floor_divide},
    {"%", "", remainder},
    {"**", "", power},
    {"~", "", [](A a) -> Value { return std::move(to_text(a[0]).add(to_text(a[1]))); }},
    {"not", "", [](A a) -> Value { return !a[0].is_true(); }}};

constexpr Builtin kTests[] = {
    {"== eq equalto", "", is_equal},
    {"!= ne", "", [](A a) -> Value { return !is_equal(a).is_true(); }},
    {"< lt lessthan", "", [](A a) -> Value { return compare(a, 0); }},
    {"> gt greaterthan", "", [](A a) -> Value { return compare(a, 1); }},
    {"<= le", "", [](A a) -> Value { return !compare(a, 1); }},
    {">= ge", "", [](A a) -> Value { return !compare(a, 0); }},
    {"in", "", is_in},
    {"defined", "", [](A a) -> Value { return a[0].is_defined(); }},
    {"undefined", "", has_kind<Kind::kUndefined>},
    {"none", "", has_kind<Kind::kNone>},
    {"boolean", "", has_kind<Kind::kBool>},
    {"integer", "", has_kind<Kind::kInteger>},
    {"float", "", has_kind<Kind::kReal>},
    {"string", "", has_kind<Kind::kText>},
    {"mapping", "", has_kind<Kind::kDict>},
    {"callable", "", [](A a) -> Value { return a[0].is(Kind::kFunction) || !a[0].is_defined(); }},
    {"number", "", [](A a) -> Value { return a[0].is_number(); }},
    {"true", "", [](A a) -> Value { return a[0].is(Kind::kBool) && a[0].is_true(); }},
    {"false", "", [](A a) -> Value { return a[0].is(Kind::kBool) && !a[0].is_true(); }},
    {"iterable", "", is_iterable},
    {"sequence", "",
     [](A a) -> Value { return is_iterable(a).is_true() && a[0].flavour() != Flavour::kGenerator; }},
    {"odd", "", [](A a) -> Value { return std::abs(std::fmod(a[0].real(), 2)) == 1; }},
    {"even", "", [](A a) -> Value { return std::fmod(a[0].real(), 2) == 0; }},
    {"divisibleby", "num", [](A a) -> Value { return !remainder(a).is_true(); }},
    {"sameas", "", [](A a) -> Value {
       return a[0].kind() == a[1].kind() && a[0].identity() == a[1].identity() &&
              (a[0].identity() != nullptr || a[0] == a[1]);
     }}};

}  // namespace

Builtins template_operators() { return kOperators; }
Builtins template_tests() { return kTests; }

List items_of(const Value& value) {
  List items;
  if (value.is(Kind::kText)) {
    const std::vector<size_t> starts = starts_of(value.text());
    expect_items(std::ssize(starts));
    for (size_t i = 1; i < starts.size(); ++i)
      items.emplace_back(value.marked().part(starts[i - 1], starts[i]));
  } else if (value.is(Kind::kDict)) {
    for (const auto& [key, item] : value.dict()) items.push_back(key);
  } else if (value.is_defined()) {
    items = value.list("what is looped over");
  }
  return items;
}

int64_t length_of(const Value& value) {
  if (value.is(Kind::kText)) return static_cast<int64_t>(character_count(value.text()));
  if (value.is(Kind::kDict)) return static_cast<int64_t>(value.dict().size());
  return value.is_defined() ? std::ssize(value.list("what has a length")) : 0;
}

Value item_of(const Value& value, const Value& key) {
  if (value.is(Kind::kDict)) {
    const Value* found = value.dict().find_any(key);
    return found != nullptr ? *found : Value();
  }
  if (!key.is_whole() || !(value.is(Kind::kList) || value.is(Kind::kText))) return {};
  const int64_t count = length_of(value);
  if (key.integer() < -count || key.integer() >= count) return {};
  const int64_t index = key.integer() + (key.integer() < 0 ? count : 0);
  return value.is(Kind::kList) ? value.list()[index] : slice_of(value, index, index + 1, {});
}

Value slice_of(const Value& value, const Value& start, const Value& stop, const Value& step) {
  const bool is_text = value.is(Kind::kText);
  const std::vector<size_t> starts = is_text ? starts_of(value.text()) : std::vector<size_t>();
  const int64_t count = is_text ? std::ssize(starts) - 1 : std::ssize(value.list("what is sliced"));
  const int64_t stride = step.is_given() ? std::clamp(step.integer("a step"), -count - 1, count + 1) : 1;
  if (stride == 0) fail(ErrorKind::kInput, "a slice has a step of zero");
  const int64_t least = stride > 0 ? 0 : -1;
  const auto place = [&](const Value& given, bool is_last) {
    if (!given.is_given()) return is_last ? least + count : least;
    return std::clamp(given.integer("an index") + (given.integer() < 0 ? count : 0), least, least + count);
  };
  MarkedText text;
  List items;
  for (int64_t i = place(start, stride < 0), end = place(stop, stride > 0); stride > 0 ? i < end : i > end;
       i += stride) {
    if (is_text) {
      text.add(value.marked(), starts[i], starts[i + 1]);
    } else {
      items.push_back(value.list()[i]);
    }
  }
  return is_text ? Value(text) : Value(items, value.flavour());
}

bool is_less(const Value& a, const Value& b) {
  constexpr std::string_view kRole = "what is compared";
  if (a.is(Kind::kText)) return a.text() < b.text(kRole);
  if (a.is(Kind::kList)) {
    const auto [own, other] = std::ranges::mismatch(a.list(), b.list(kRole));
    return other != b.list().end() && (own == a.list().end() || is_less(*own, *other));
  }
  return a.is_whole() && b.is_whole() ? a.integer() < b.integer() : a.real(kRole) < b.real(kRole);
}

Value formatted(const MarkedText& format, const List& values) {
  MarkedText out;
  size_t used = 0;
  size_t done = 0;
  for (size_t at = 0; (at = format.text.find('%', done)) != std::string::npos; done = at + 2) {
    out.add(format, done, at);
    const char code = format.text[at + 1];
    if (code == '%') {
      out.add(format, at, at + 1);
    } else if (used < values.size() && (code == 's' || code == 'd')) {
      const Value& value = values[used++];
      expect_room(out.add(to_text(code == 'd' ? Value(value.integer("what %d shows")) : value)).size());
    } else {
      fail(ErrorKind::kInput, "the format '{:.80}' does not suit its values", format.text);
    }
  }
  return std::move(out.add(format, done));
}

}  // namespace rushlight::text

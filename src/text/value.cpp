#include "text/value.h"

#include <simdjson.h>

#include <algorithm>

#include "base/throw.h"

namespace rushlight::text {
namespace {

using Kind = Value::Kind;

constexpr size_t kMostUnindexed = 8;

Value from_element(simdjson::dom::element element, Mark mark) {
  using simdjson::dom::element_type;
  switch (element.type()) {
    case element_type::ARRAY: {
      List items;
      for (const simdjson::dom::element item : element.get_array()) items.push_back(from_element(item, mark));
      return items;
    }
    case element_type::OBJECT: {
      Dict entries;
      for (const auto [key, item] : element.get_object())
        entries.set(MarkedText(key, mark), from_element(item, mark));
      return entries;
    }
    case element_type::STRING: return MarkedText(element.get_string().value(), mark);
    case element_type::INT64: return element.get_int64().value();
    case element_type::UINT64: return Value::large(element.get_uint64().value());
    case element_type::BOOL: return element.get_bool().value();
    case element_type::NULL_VALUE: return nullptr;
    default: return element.get_double().value();
  }
}

}  // namespace

Value::Value(MarkedText text, Flavour flavour)
    : kind_(Kind::kText),
      flavour_(flavour),
      weight_(static_cast<int32_t>(std::min<size_t>(text.size() + 1, INT32_MAX))),
      data_(std::make_shared<MarkedText>(std::move(text))) {}

Value::Value(List items, Flavour flavour) : kind_(Kind::kList), flavour_(flavour) {
  for (const Value& item : items) hold(item);
  data_ = std::make_shared<List>(std::move(items));
}

Value::Value(Dict entries) : kind_(Kind::kDict) {
  for (const auto& [key, item] : entries) {
    hold(key);
    hold(item);
  }
  data_ = std::make_shared<Dict>(std::move(entries));
}

void Value::hold(const Value& part) {
  if (part.depth_ >= kMostDepth) fail(ErrorKind::kInput, "values are nested more than {} deep", kMostDepth);
  depth_ = std::max<uint8_t>(depth_, part.depth_ + 1);
  weight_ = static_cast<int32_t>(std::min<int64_t>(int64_t{weight_} + part.weight_, INT32_MAX));
}

Value Value::large(uint64_t number) {
  Value value(static_cast<double>(number));
  value.data_ = std::make_shared<std::string>(std::to_string(number));
  return value;
}

Value Value::handle(Kind kind, int64_t number) {
  Value made(number);
  made.kind_ = kind;
  return made;
}

bool Value::is_true() const {
  switch (kind_) {
    case Kind::kUndefined:
    case Kind::kNone: return false;
    case Kind::kBool:
    case Kind::kInteger:
    case Kind::kReal: return real() != 0;
    case Kind::kText: return !text().empty();
    case Kind::kList: return !list().empty() || flavour_ == Flavour::kGenerator;
    case Kind::kDict: return dict().size() > 0;
    default: return true;
  }
}

std::string_view Value::kind_name() const {
  constexpr std::string_view kNames[] = {"missing",  "null",   "true or false", "an integer",  "a number",
                                         "a string", "a list", "an object",     "a namespace", "a function"};
  return kNames[static_cast<int>(kind_)];
}

void Value::expect(bool is_right, std::string_view role, std::string_view wanted) const {
  if (!is_right) fail(ErrorKind::kInput, "{} must be {}, but is {}", role, wanted, kind_name());
}

int64_t Value::integer(std::string_view role) const {
  expect(is_whole(), role, "an integer");
  return integer_;
}

double Value::real(std::string_view role) const {
  expect(is_number(), role, "a number");
  return is_whole() ? static_cast<double>(integer_) : real_;
}

const MarkedText& Value::marked(std::string_view role) const {
  expect(is(Kind::kText), role, "a string");
  return *static_cast<const MarkedText*>(data_.get());
}

const List& Value::list(std::string_view role) const {
  expect(is(Kind::kList), role, "a list");
  return *static_cast<const List*>(data_.get());
}

const Dict& Value::dict(std::string_view role) const {
  expect(is(Kind::kDict), role, "an object");
  return *static_cast<const Dict*>(data_.get());
}

const Value& Value::operator[](std::string_view key) const {
  static const Value kUndefined{};
  const Value* found = is(Kind::kDict) ? dict().find(key) : nullptr;
  return found != nullptr ? *found : kUndefined;
}

bool Value::operator==(const Value& other) const {
  if (is_number() && other.is_number())
    return is_whole() && other.is_whole() ? integer_ == other.integer_ : real() == other.real();
  if (kind_ != other.kind_) return false;
  if (is(Kind::kText)) return text() == other.text();
  if (is(Kind::kList))
    return (flavour_ == Flavour::kTuple) == (other.flavour_ == Flavour::kTuple) && list() == other.list();
  if (!is(Kind::kDict)) return integer_ == other.integer_;
  return dict().size() == other.dict().size() && std::ranges::all_of(dict(), [&](const Dict::Entry& entry) {
           const Value* found = other.dict().find_any(entry.first);
           return found != nullptr && *found == entry.second;
         });
}

Dict::Dict(std::initializer_list<Entry> entries) {
  for (const auto& [key, value] : entries) set(key, value);
}

const Value* Dict::find(std::string_view key) const {
  if (size() > kMostUnindexed) {
    const auto found = places_.find(key);
    return found != places_.end() ? &entries_[found->second].second : nullptr;
  }
  for (const auto& [own, value] : entries_) {
    if (own.is(Kind::kText) && own.text() == key) return &value;
  }
  return nullptr;
}

const Value* Dict::find_any(const Value& key) const {
  if (key.is(Kind::kText)) return find(key.text());
  const auto found = std::ranges::find(entries_, key, &Entry::first);
  return found != entries_.end() ? &found->second : nullptr;
}

void Dict::set(const Value& key, Value value) {
  if (const Value* found = find_any(key)) {
    *const_cast<Value*>(found) = std::move(value);
    return;
  }
  entries_.emplace_back(key, std::move(value));
  if (size() <= kMostUnindexed) return;
  for (size_t i = size() > kMostUnindexed + 1 ? size() - 1 : 0; i < size(); ++i) {
    if (entries_[i].first.is(Kind::kText)) places_[entries_[i].first.text()] = i;
  }
}

Value parse_json(std::string_view json, std::string_view role, Mark mark) {
  simdjson::dom::parser parser;
  simdjson::dom::element root;
  // The parser refuses the depth that it is given.
  simdjson::error_code error = parser.allocate(json.size(), Value::kMostDepth + 1);
  if (error == simdjson::SUCCESS) error = parser.parse(simdjson::padded_string(json)).get(root);
  if (error == simdjson::NUMBER_ERROR)
    fail(ErrorKind::kInput, "{} has a number that is no JSON, or that takes more than 64 bits", role);
  if (error != simdjson::SUCCESS)
    fail(ErrorKind::kInput, "{} is not valid JSON: {}", role, simdjson::error_message(error));
  return from_element(root, mark);
}

}  // namespace rushlight::text

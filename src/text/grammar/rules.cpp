#include "text/grammar/rules.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <utility>

#include "base/text.h"
#include "base/throw.h"

namespace rushlight::text {
namespace {

using Kind = Value::Kind;

constexpr int kMostDepth = 64;
constexpr size_t kMostSteps = 1 << 22;

constexpr std::string_view kKeywords[] = {
    "type", "enum", "const", "$ref", "allOf", "anyOf", "oneOf", "properties", "required",
    "additionalProperties", "items", "prefixItems", "additionalItems", "minItems", "maxItems", "minLength",
    "maxLength", "pattern", "format", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum",
    "multipleOf", "discriminator",
    // These ask nothing of a value.
    "$schema", "$id", "$comment", "$defs", "definitions", "title", "description", "default", "examples",
    "example", "deprecated", "readOnly", "writeOnly", "nullable"};

void check_keywords(const Dict& schema) {
  for (const auto& [key, value] : schema) {
    const std::string& name = key.text();
    if (std::ranges::count(kKeywords, name) == 0 && !name.starts_with("x-") &&
        !(name == "uniqueItems" && !value.is_true()) &&
        !(name == "propertyNames" && value == Dict{{"type", "string"}}))
      unsupported("the schema has the keyword '{:.80}', which is not supported", name);
  }
}

unsigned type_named(const Value& name) {
  constexpr std::pair<std::string_view, unsigned> kNames[] = {
      {"null", kNull},     {"boolean", kBoolean}, {"integer", kInteger}, {"number", kInteger | kFraction},
      {"string", kString}, {"array", kArray},     {"object", kObject}};
  const auto* found = std::ranges::find(kNames, name.text("the schema's type"),
                                        &std::pair<std::string_view, unsigned>::first);
  if (found == std::end(kNames))
    fail(ErrorKind::kInput, "the schema has the type '{:.80}', which JSON lacks", name.text());
  return found->second;
}

/// Unlike Python's, JSON's true is not 1.
bool has_value(const List& values, const Value& wanted) {
  return std::ranges::any_of(
      values, [&](const Value& each) { return type_of(each) == type_of(wanted) && each == wanted; });
}

int32_t count_in(const Value& value, std::string_view keyword) {
  const double count = value.real(keyword);
  if (count < 0 || count != std::floor(count))
    fail(ErrorKind::kInput, "the schema's {} is {}, which is no count", keyword, count);
  return static_cast<int32_t>(std::min<double>(count, INT32_MAX));
}

/// An earlier draft listed them under `items`.
const Value& tuple_of(const Value& schema) {
  return schema["items"].is(Kind::kList) ? schema["items"] : schema["prefixItems"];
}

}  // namespace

unsigned type_of(const Value& value) {
  switch (value.kind()) {
    case Kind::kBool: return kBoolean;
    case Kind::kInteger:
    case Kind::kReal: return value.real() == std::floor(value.real()) ? kInteger : kFraction;
    case Kind::kText: return kString;
    case Kind::kList: return kArray;
    case Kind::kDict: return kObject;
    default: return kNull;
  }
}

std::vector<const Value*> Rules::all(std::string_view keyword) const {
  std::vector<const Value*> found;
  for (const Value* schema : schemas) {
    if (const Value& value = (*schema)[keyword]; value.is_defined()) found.push_back(&value);
  }
  return found;
}

int32_t Rules::least(std::string_view keyword) const {
  int32_t count = 0;
  for (const Value* each : all(keyword)) count = std::max(count, count_in(*each, keyword));
  return count;
}

int32_t Rules::most(std::string_view keyword) const {
  int32_t count = INT32_MAX;
  for (const Value* each : all(keyword)) count = std::min(count, count_in(*each, keyword));
  return count;
}

unsigned Rules::types() const {
  unsigned left = kAnyType;
  for (const Value* type : all("type")) {
    unsigned named = 0;
    for (const Value& name : type->is(Kind::kList) ? type->list() : List{*type}) named |= type_named(name);
    left &= named;
  }
  return left;
}

std::optional<List> Rules::listed_values() const {
  std::optional<List> left;
  const auto keep_only = [&](const List& values) {
    if (!left) {
      left = values;
    } else {
      std::erase_if(*left, [&](const Value& value) { return !has_value(values, value); });
    }
  };
  for (const Value* values : all("enum")) keep_only(values->list("the schema's enum"));
  for (const Value* value : all("const")) keep_only({*value});
  if (left)
    std::erase_if(*left, [allowed = types()](const Value& value) { return (type_of(value) & allowed) == 0; });
  return left;
}

std::vector<std::string_view> Rules::required() const {
  std::vector<std::string_view> names;
  for (const Value* list : all("required")) {
    for (const Value& name : list->list("the schema's required"))
      names.push_back(name.text("a required name"));
  }
  // A reader of such a union needs it, even where it has a default.
  for (const Value* tag : all("discriminator")) {
    if ((*tag)["propertyName"].is(Kind::kText)) names.push_back((*tag)["propertyName"].text());
  }
  return names;
}

Rules Rules::of_property(std::optional<std::string_view> name) const {
  Rules inner;
  for (const Value* schema : schemas) {
    const Value& listed = (*schema)["properties"];
    const Value& own = name && listed[*name].is_defined() ? listed[*name] : (*schema)["additionalProperties"];
    if (own.is_defined()) inner.schemas.push_back(&own);
  }
  return inner;
}

Rules Rules::of_item(size_t index) const {
  Rules inner;
  for (const Value* schema : schemas) {
    const Value& tuple = tuple_of(*schema);
    const Value& own = tuple.is_defined() && index < tuple.list("the schema's prefixItems").size()
                           ? tuple.list()[index]
                           : (*schema)[(*schema)["items"].is(Kind::kList) ? "additionalItems" : "items"];
    if (own.is_defined()) inner.schemas.push_back(&own);
  }
  return inner;
}

size_t Rules::tuple_length() const {
  size_t length = 0;
  for (const Value* schema : schemas) {
    if (tuple_of(*schema).is_defined())
      length = std::max(length, tuple_of(*schema).list("the schema's prefixItems").size());
  }
  return length;
}

void SchemaReader::spend(size_t steps) {
  spent_ += steps;
  if (spent_ > kMostSteps) unsupported("the schema has too many combinations to follow");
}

std::vector<Rules> SchemaReader::alternatives(const Rules& rules, int depth) {
  if (depth > kMostDepth)
    unsupported("the schema's references and combinations nest more than {} deep, or in a circle",
                kMostDepth);
  std::vector<Rules> all(1);
  for (const Value* schema : rules.schemas) {
    std::vector<Rules> combined;
    for (const Rules& more : alternatives_of(*schema, depth)) {
      for (Rules each : all) {
        spend(8 + each.schemas.size() * more.schemas.size());
        for (const Value* added : more.schemas) {
          if (std::ranges::count(each.schemas, added) == 0) each.schemas.push_back(added);
        }
        combined.push_back(std::move(each));
      }
    }
    all = std::move(combined);
  }
  return all;
}

std::vector<Rules> SchemaReader::alternatives_of(const Value& schema, int depth) {
  if (schema.is(Kind::kBool)) return std::vector<Rules>(schema.is_true() ? 1 : 0);
  check_keywords(schema.dict("a schema"));
  spend(schema.dict().size() + schema["enum"].weight() + schema["required"].weight());
  if (schema["$id"].is_defined() && &schema != &root_)
    unsupported("the schema has the keyword '$id' inside it, which is not supported");
  Rules inner;
  if (schema["$ref"].is_defined())
    inner.schemas.push_back(&resolve(schema["$ref"].text("the schema's $ref")));
  if (schema["allOf"].is_defined()) {
    for (const Value& part : schema["allOf"].list("the schema's allOf")) inner.schemas.push_back(&part);
  }
  std::vector<Rules> all = alternatives(inner, depth + 1);
  for (Rules& each : all) each.schemas.insert(each.schemas.begin(), &schema);
  for (const std::string_view keyword : {"anyOf", "oneOf"}) {
    if (!schema[keyword].is_defined()) continue;
    std::vector<Rules> combined;
    for (const Value& choice : schema[keyword].list(keyword)) {
      const size_t earlier = combined.size();
      for (const Rules& more : alternatives({{&choice}}, depth + 1)) {
        for (Rules each : all) {
          spend(8 + each.schemas.size() + more.schemas.size());
          each.schemas.insert(each.schemas.end(), more.schemas.begin(), more.schemas.end());
          if (keyword == "oneOf") expect_disjoint(std::span(combined).first(earlier), each);
          combined.push_back(std::move(each));
        }
      }
    }
    all = std::move(combined);
  }
  return all;
}

unsigned SchemaReader::possible_types(const Value& schema, int depth) {
  unsigned types = kAnyType;
  std::ignore = without_throwing([&] {
    // Each step is dear, since a call has many arguments.
    spend(kMostSteps / 1000);
    if (depth > kMostDepth) return;
    const Rules own{{&schema}};
    types = own.types();
    const auto keep_any = [&](const List& choices, auto types_of) {
      unsigned any = 0;
      for (const Value& choice : choices) any |= types_of(choice);
      types &= any;
    };
    const auto inner = [&](const Value& part) { return possible_types(part, depth + 1); };
    if (const std::optional<List> listed = own.listed_values()) keep_any(*listed, type_of);
    for (const std::string_view keyword : {"anyOf", "oneOf", "allOf"}) {
      if (schema[keyword].is_true()) keep_any(schema[keyword].list(), inner);
    }
    if (schema["$ref"].is_given()) types &= inner(resolve(schema["$ref"].text()));
  });
  return types;
}

void SchemaReader::expect_disjoint(std::span<const Rules> earlier, const Rules& later) {
  // A 'oneOf' inside what is being compared is checked when its own turn comes.
  if (std::exchange(is_comparing_, true)) return;
  for (const Rules& each : earlier) {
    if (!are_disjoint(each, later, 0))
      unsupported(
          "the schema has a 'oneOf' whose choices may overlap, which is not supported; use anyOf, or give "
          "each another type or a required property with a const");
  }
  is_comparing_ = false;
}

const Value& SchemaReader::resolve(const std::string& reference) const {
  if (reference != "#" && !reference.starts_with("#/"))
    unsupported("the schema's $ref '{:.200}' is not supported, since it is no path in the schema itself",
                reference);
  const Value* place = &root_;
  for (const std::string_view escaped : split(std::string_view(reference).substr(1), "/")) {
    std::string name;
    for (size_t at = 0; at < escaped.size(); ++at) {
      const std::string_view next = escaped.substr(at + 1, escaped[at] == '%'   ? 2
                                                           : escaped[at] == '~' ? 1
                                                                                : 0);
      uint8_t byte = escaped[at] != '~' ? escaped[at] : next == "1" ? '/' : '~';
      if (escaped[at] == '%') std::from_chars(next.data(), next.data() + next.size(), byte, 16);
      name += static_cast<char>(byte);
      at += next.size();
    }
    size_t index = SIZE_MAX;
    std::from_chars(name.data(), name.data() + name.size(), index);
    place = place->is(Kind::kList) && index < place->list().size() ? &place->list()[index] : &(*place)[name];
  }
  if (!place->is_defined()) fail(ErrorKind::kInput, "the schema's $ref '{:.200}' leads nowhere", reference);
  return *place;
}

bool SchemaReader::are_disjoint(const Rules& a, const Rules& b, int depth) {
  const std::optional<List> first = a.listed_values();
  const std::optional<List> second = b.listed_values();
  spend(8 + (first ? first->size() : 1) * (second ? second->size() : 1));
  if (first && second)
    return std::ranges::none_of(*first, [&](const Value& value) { return has_value(*second, value); });
  unsigned shared = a.types() & b.types();
  if (first || second) {
    unsigned listed = 0;
    for (const Value& value : first ? *first : *second) listed |= type_of(value);
    shared &= listed;
  }
  return shared == 0 ||
         (shared == kObject && (differ_in_a_property(a, b, depth) || differ_in_a_property(b, a, depth)));
}

/// Whether `a` requires one in which no value satisfies both.
bool SchemaReader::differ_in_a_property(const Rules& a, const Rules& b, int depth) {
  constexpr int kMostLevels = 2;
  if (depth == kMostLevels) return false;
  return std::ranges::any_of(a.required(), [&](std::string_view name) {
    const std::vector<Rules> others = alternatives(b.of_property(name));
    return std::ranges::all_of(alternatives(a.of_property(name)), [&](const Rules& own) {
      return std::ranges::all_of(others,
                                 [&](const Rules& other) { return are_disjoint(own, other, depth + 1); });
    });
  });
}

}  // namespace rushlight::text

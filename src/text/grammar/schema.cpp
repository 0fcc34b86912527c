#include <algorithm>
#include <cmath>

#include "base/reversed.h"
#include "base/throw.h"
#include "text/grammar/json.h"
#include "text/grammar/rules.h"

namespace rushlight::text {
namespace {

using Id = Grammar::Id;

constexpr int kMostDepth = 64;
constexpr size_t kMostProperties = 500;
constexpr int32_t kMostLength = 10'000;
constexpr double kMostDivisor = 10'000;
/// How deep a value nests where the schema says nothing of it.
constexpr int kFreeDepth = 8;

std::string pattern_of_format(const std::string& format) {
  const std::string date =
      "[1-9]\\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
      "|([1-9]\\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00)-02-29";
  const std::string time =
      "([01]\\d|2[0-3]):[0-5]\\d:[0-5]\\d(\\.\\d{1,6})?(Z|[+-]([01]\\d|2[0-3]):[0-5]\\d)";
  const std::string byte = "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)";
  const std::string host = "([a-zA-Z0-9]{1,24}(-[a-zA-Z0-9]{1,12}){0,2}\\.){1,3}[a-zA-Z]{2,12}";
  const std::map<std::string_view, std::string> patterns{
      {"date", date},
      {"time", time},
      {"date-time", "(" + date + ")T" + time},
      {"uuid", "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"},
      {"uuid4", "[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}"},
      {"ipv4", byte + "(\\." + byte + "){3}"},
      {"hostname", host},
      {"email", "[\\w+-]{1,20}(\\.[\\w+-]{1,20}){0,2}@" + host},
      {"uri", "[a-z]{2,10}://" + host + "(:\\d{1,4})?(/([\\w.~/?=&+:@,-]|%[0-9A-F]{2}){0,200})?"}};
  const auto found = patterns.find(format);
  if (found == patterns.end())
    unsupported("the schema has the format '{:.80}', which is not supported; give a pattern in its place",
                format);
  return "^(" + found->second + ")$";
}

class Translator {
 public:
  Translator(Grammar& grammar, const Value& root) : grammar_(grammar), reader_(root) {
    constexpr int32_t kMostIndent = 24;
    const Id indent = grammar.either(
        {grammar.repeat(literal(" "), 0, kMostIndent), grammar.repeat(literal("\t"), 1, kMostIndent / 2)});
    space_ = grammar.either({Grammar::kEmpty, literal(" "), grammar.then(literal("\n"), indent)});
    comma_ = grammar.then(literal(","), space_);
    colon_ = grammar.then(literal(":"), grammar.optional(literal(" ")));
    character_ = json_character(grammar);
    // Models spell some characters by their numbers. A surrogate comes only in a pair.
    const auto unit = [&](std::string_view digits) {
      return grammar.then(literal("\\u"), json_pattern(grammar, digits));
    };
    any_character_ = grammar.either(
        {character_, literal("\\/"), unit("^([0-9a-cefA-CEF][0-9a-fA-F]|[dD][0-7])[0-9a-fA-F]{2}$"),
         grammar.then(unit("^[dD][89abAB][0-9a-fA-F]{2}$"), unit("^[dD][c-fC-F][0-9a-fA-F]{2}$"))});
  }

  Id translate(const Rules& rules) {
    const std::vector<const Value*>& key = rules.schemas;
    if (const auto found = languages_.find(key); found != languages_.end()) {
      // One that is still being made holds itself.
      if (found->second < 0) found->second = grammar_.reference();
      return found->second;
    }
    if (++depth_ > kMostDepth) unsupported("the schema nests more than {} deep", kMostDepth);
    languages_[key] = -1;
    std::vector<Id> choices;
    for (const Rules& each : reader_.alternatives(rules)) choices.push_back(translate_plain(each));
    const Id language = grammar_.either(choices);
    if (languages_[key] >= 0) grammar_.define(languages_[key], language);
    --depth_;
    return languages_[key] = language;
  }

 private:
  Id literal(std::string_view text) { return grammar_.literal(text); }
  Id quoted(Id content) { return grammar_.sequence({literal("\""), content, literal("\"")}); }

  /// `filled` is one or more items.
  Id bracketed(std::string_view brackets, Id filled, bool may_be_empty) {
    const Id inside = grammar_.sequence({space_, filled, space_});
    return grammar_.sequence({literal(brackets.substr(0, 1)),
                              may_be_empty ? grammar_.optional(inside) : inside,
                              literal(brackets.substr(1))});
  }
  Id list_of(Id item) { return grammar_.then(item, grammar_.repeat(grammar_.then(comma_, item))); }
  Id scalars(const Rules& rules) {
    const unsigned types = rules.types();
    const auto only_if = [&](unsigned type, auto make) {
      return (types & type) != 0 ? make() : Grammar::kNothing;
    };
    return grammar_.either({only_if(kNull, [&] { return literal("null"); }),
                            only_if(kBoolean,
                                    [&] {
                                      return grammar_.either({literal("true"), literal("false")});
                                    }),
                            only_if(kInteger, [&] { return numbers(rules); }),
                            only_if(kString, [&] { return strings(rules); })});
  }

  Id any_value() {
    if (any_value_ != Grammar::kNothing) return any_value_;
    const Id scalar = any_value_ = scalars({});
    for (int depth = 0; depth < kFreeDepth; ++depth) {
      const Id member = grammar_.sequence({strings({}), colon_, any_value_});
      any_value_ = grammar_.either(
          {scalar, bracketed("[]", list_of(any_value_), true), bracketed("{}", list_of(member), true)});
    }
    return any_value_;
  }

  Id translate_plain(const Rules& rules) {
    if (rules.schemas.empty()) return any_value();
    const std::optional<List> listed = rules.listed_values();
    const unsigned types = rules.types();
    const Id typed =
        grammar_.either({scalars(rules), (types & kArray) != 0 ? arrays(rules) : Grammar::kNothing,
                         (types & kObject) != 0 ? objects(rules) : Grammar::kNothing});
    if (!listed) return typed;
    std::vector<Id> choices;
    for (const Value& value : *listed) {
      const std::string text = to_json(value);
      const bool is_free =
          value.is_number() && std::ranges::all_of(kNumberKeywords, [&](std::string_view keyword) {
            return rules.all(keyword).empty();
          });
      if (is_free || grammar_.has_empty(grammar_.after(typed, text))) choices.push_back(literal(text));
    }
    return grammar_.either(choices);
  }

  static constexpr std::string_view kNumberKeywords[] = {"minimum", "exclusiveMinimum", "maximum",
                                                         "exclusiveMaximum", "multipleOf"};

  Id numbers(const Rules& rules) {
    std::vector<NumberBound> bounds;
    for (int i = 0; i < 4; ++i) {
      for (const Value* bound : rules.all(kNumberKeywords[i])) {
        if (!bound->is_number() || bound->is(Value::Kind::kBool))
          unsupported("the schema's '{}' is {}, and only a number is supported", kNumberKeywords[i],
                      bound->kind_name());
        bounds.push_back({*bound, i < 2, i % 2 == 1});
      }
    }
    const std::vector<const Value*> divisors = rules.all("multipleOf");
    Id language = json_number(grammar_, (rules.types() & kFraction) == 0 || !divisors.empty(), bounds);
    for (const Value* each : divisors) {
      const double divisor = each->real("the schema's multipleOf");
      if (divisor < 1 || divisor > kMostDivisor || divisor != std::floor(divisor))
        unsupported("the schema's 'multipleOf' is {}, and only an integer up to {} is supported", divisor,
                    kMostDivisor);
      language = grammar_.both(language, grammar_.multiples_of(static_cast<int32_t>(divisor)));
    }
    return language;
  }

  Id strings(const Rules& rules) {
    const int32_t least = rules.least("minLength");
    if (least > kMostLength)
      unsupported("the schema's 'minLength' is over {}, which is not supported", kMostLength);
    Id content = grammar_.repeat(any_character_, least, rules.most("maxLength"));
    for (const Value* pattern : rules.all("pattern"))
      content = grammar_.both(json_pattern(grammar_, pattern->text("the schema's pattern")), content);
    for (const Value* format : rules.all("format"))
      content = grammar_.both(json_pattern(grammar_, pattern_of_format(format->text("the schema's format"))),
                              content);
    return quoted(content);
  }

  Id arrays(const Rules& rules) {
    const int32_t least = rules.least("minItems");
    const int32_t most = rules.most("maxItems");
    if (least > most) return Grammar::kNothing;
    // The first item has no comma, so it counts among those that are listed.
    const auto listed =
        static_cast<int32_t>(std::min<size_t>(std::max<size_t>(rules.tuple_length(), 1), most));
    Id rest =
        grammar_.repeat(grammar_.then(comma_, translate(rules.of_item(listed))), std::max(least - listed, 0),
                        most == Grammar::kUnbounded ? most : most - listed);
    for (int32_t i = listed; i-- > 0;) {
      rest = grammar_.sequence({i > 0 ? comma_ : Grammar::kEmpty, translate(rules.of_item(i)), rest});
      if (i > 0 && i >= least) rest = grammar_.optional(rest);
    }
    return bracketed("[]", most > 0 ? rest : Grammar::kNothing, least == 0);
  }

  Id objects(const Rules& rules) {
    const std::vector<std::string_view> required = rules.required();
    std::vector<std::string_view> names;
    const auto add_name = [&](std::string_view name) {
      if (std::ranges::count(names, name) == 0) names.push_back(name);
      if (names.size() > kMostProperties)
        unsupported("the schema has an object of over {} properties", kMostProperties);
    };
    for (const Value* properties : rules.all("properties")) {
      for (const auto& [name, schema] : properties->dict("the schema's properties")) add_name(name.text());
    }
    const bool lists_any = !names.empty();
    std::ranges::for_each(required, add_name);

    // Where a schema lists properties and says nothing of others, it is those that are wanted.
    const Rules others = rules.of_property(std::nullopt);
    Id other = Grammar::kNothing;
    if (!lists_any || !others.schemas.empty()) {
      std::vector<Id> keys;
      keys.reserve(names.size());
      for (const std::string_view name : names) keys.push_back(literal(to_json(name)));
      other = grammar_.sequence({grammar_.without(quoted(grammar_.repeat(character_)), grammar_.either(keys)),
                                 colon_, translate(others)});
    }
    // From the end: the members that are left, if some came before them, and if none did.
    Id later = grammar_.repeat(grammar_.then(comma_, other));
    Id first = list_of(other);
    for (const std::string_view name : reversed(names)) {
      const Id member =
          grammar_.sequence({literal(to_json(name)), colon_, translate(rules.of_property(name))});
      const bool is_required = std::ranges::count(required, name) > 0;
      first = grammar_.either({grammar_.then(member, later), is_required ? Grammar::kNothing : first});
      const Id following = grammar_.then(comma_, member);
      later = grammar_.then(is_required ? following : grammar_.optional(following), later);
    }
    return bracketed("{}", first, required.empty());
  }

  Grammar& grammar_;
  SchemaReader reader_;
  /// It is -1 while it is made.
  std::map<std::vector<const Value*>, Id> languages_;
  int depth_ = 0;
  Id space_;
  Id comma_;
  Id colon_;
  Id character_;
  Id any_character_;
  Id any_value_ = Grammar::kNothing;
};

}  // namespace

Id json_schema(Grammar& grammar, const Value& schema) {
  const Id language = Translator(grammar, schema).translate({{&schema}});
  if (language == Grammar::kNothing)
    fail(ErrorKind::kInput,
         "no value satisfies the schema, of those that can be generated; integers have up to 19 digits, and "
         "other numbers 15");
  return language;
}

}  // namespace rushlight::text

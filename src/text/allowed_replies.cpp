// The language of a constrained reply: any reasoning, and then an answer or a tool call that fits.

#include "base/throw.h"
#include "text/grammar/json.h"
#include "text/writer.h"

namespace rushlight::text {
namespace {

using Id = Grammar::Id;
using Start = ReplyParser::Start;

std::string_view stripped(std::string_view marker) {
  marker.remove_prefix(std::min(marker.find_first_not_of(" \n"), marker.size()));
  return marker.substr(0, marker.find_last_not_of(" \n") + 1);
}

Id any_bytes(Grammar& grammar) { return grammar.repeat(grammar.byte_range(0, 255)); }

Id gap(Grammar& grammar) {
  return grammar.repeat(grammar.either({grammar.literal("\n"), grammar.literal(" ")}), 0, 4);
}

Id one_of(Grammar& grammar, const std::vector<std::string>& choices, bool drops_first_space) {
  std::vector<Id> all;
  for (const std::string& choice : choices) {
    expect_utf8(choice, "a choice");
    all.push_back(grammar.literal(drops_first_space && choice.starts_with(' ') ? ' ' + choice : choice));
  }
  return grammar.either(all);
}

/// Up to the first place where the marker stands.
Id until(Grammar& grammar, std::string_view marker) {
  const Id ending = grammar.then(any_bytes(grammar), grammar.literal(marker));
  return grammar.without(ending, grammar.then(ending, grammar.repeat(grammar.byte_range(0, 255), 1)));
}

/// What follows a tool's name in another syntax than JSON's, which is not known well enough to hold the
/// values to their schema. Between tags, the required arguments come first.
Id any_arguments(Grammar& grammar, const CallFormat& format, const Value& required) {
  const auto marker = [&](std::string_view text) { return grammar.literal(stripped(text)); };
  std::string_view last = stripped(format.end);
  last.remove_prefix(last.find_last_of(" \n") + 1);
  const Id rest = last.empty() ? any_bytes(grammar) : until(grammar, last);
  if (format.value_close.empty()) return grammar.then(grammar.either({marker("("), marker("{")}), rest);
  const Id key_open = grammar.then(gap(grammar), marker(format.key_open));
  const Id value = grammar.then(grammar.either({marker(format.key_close), marker(format.text_key_close)}),
                                until(grammar, stripped(format.value_close)));
  std::vector<Id> parts;
  for (const Value& name : required.is_given() ? required.list("a tool's required") : List())
    parts.push_back(grammar.sequence({key_open, grammar.literal(name.text("a required name")), value}));
  parts.push_back(
      grammar.either({grammar.then(key_open, rest), grammar.then(gap(grammar), marker(format.end))}));
  return grammar.sequence(parts);
}

/// A tool whose schema describes none takes none.
bool describes_arguments(const Value& parameters) {
  constexpr std::string_view kKeywords[] = {"properties", "required", "$ref", "allOf", "anyOf", "oneOf"};
  return parameters["additionalProperties"].is_defined() ||
         std::ranges::any_of(kKeywords,
                             [&](std::string_view keyword) { return parameters[keyword].is_true(); });
}

Id call_of(Grammar& grammar, const CallFormat& format, const std::string& name, const Value& parameters) {
  const auto literal = [&](const std::string& text) { return grammar.literal(text); };
  if (!format.is_json)
    return grammar.then(literal(format.first + name + format.middle),
                        any_arguments(grammar, format, parameters["required"]));
  Dict schema = parameters.is_given() ? parameters.dict("a tool's parameters") : Dict();
  schema.set("type", "object");
  if (!describes_arguments(parameters)) schema.set("additionalProperties", false);
  const Id arguments = json_schema(grammar, schema);
  if (format.name_key.empty())
    return grammar.sequence({literal(format.first + name + format.middle), arguments, literal(format.end)});
  const std::string start =
      fmt::format("{{{}: {}, {}: ", to_json(format.name_key), to_json(name), to_json(format.arguments_key));
  return grammar.sequence({literal(format.first + start), arguments, literal("}" + format.end)});
}

Id calls_of(Grammar& grammar, const Expectation& expected, const Tools& tools, const std::string& only) {
  std::vector<Id> all;
  for (const auto& [name, parameters] : tools) {
    if (expected.format.calls && (only.empty() || only == name))
      all.push_back(call_of(grammar, *expected.format.calls, name, parameters));
  }
  return grammar.either(all);
}

}  // namespace

std::optional<Id> allowed_replies(Grammar& grammar, const Sampling& sampling, const Expectation& expected,
                                  const Tools& tools, bool drops_first_space) {
  const std::string& choice = sampling.tool_choice;
  const bool must_call = !choice.empty() && choice != "auto" && choice != "none";
  if (must_call && (choice == "required" ? tools.empty() : !tools.contains(choice)))
    fail(ErrorKind::kInput, "tool_choice is '{:.80}', but there is no such tool", choice);
  const bool has_form = !sampling.schema.empty() || !sampling.choices.empty();
  if (!must_call && !has_form) return std::nullopt;
  if (!sampling.schema.empty() && !sampling.choices.empty())
    fail(ErrorKind::kInput, "give a schema or choices, and not both");
  if (has_form && !sampling.stop.empty())
    fail(ErrorKind::kInput,
         "a stop string could cut an answer that must fit a schema or choices; leave it out");

  const Id answer = must_call ? Grammar::kNothing
                    : sampling.schema.empty()
                        ? one_of(grammar, sampling.choices, drops_first_space)
                        : json_schema(grammar, parse_json(sampling.schema, "the schema"));
  const ReasoningFormat& reasoning = expected.format.reasoning;
  Id reply =
      grammar.either({grammar.then(grammar.optional(grammar.literal(reasoning.answer)), answer),
                      calls_of(grammar, expected, tools, must_call && choice != "required" ? choice : "")});
  if (!reasoning.close.empty() && expected.start != Start::kInAnswer) {
    const Id reasoned = grammar.sequence({until(grammar, stripped(reasoning.close)), gap(grammar), reply});
    reply = expected.start == Start::kInReasoning
                ? reasoned
                : grammar.either({reply, grammar.then(grammar.literal(stripped(reasoning.open)), reasoned)});
  }
  // The first token's space is not part of the text.
  const bool starts_with_space = grammar.after(reply, ' ') != Grammar::kNothing;
  if (!drops_first_space || expected.start == Start::kInReasoning) return reply;
  return starts_with_space ? reply : grammar.then(grammar.optional(grammar.literal(" ")), reply);
}

}  // namespace rushlight::text

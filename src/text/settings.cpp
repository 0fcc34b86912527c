// The one reader of settings, for Python, C and the server.

#include "base/nearest.h"
#include "base/paths.h"
#include "base/text.h"
#include "base/throw.h"
#include "text/loaded.h"

namespace rushlight {
namespace {

using text::Value;

std::vector<std::string> texts_of(const Value& value, std::string_view name) {
  if (value.is(Value::Kind::kText) && name == "stop") return {value.text()};
  std::vector<std::string> texts;
  for (const Value& item : value.list(name)) texts.push_back(item.text(fmt::format("each of {}", name)));
  if (texts.empty() && name == "choices")
    fail(ErrorKind::kInput, "choices is empty, so there is nothing to choose");
  return texts;
}

/// JSON may also come as its text.
std::string json_of(const Value& value) {
  return value.is(Value::Kind::kText) && value.is_true() ? value.text() : to_json(value);
}

struct Setting {
  std::string_view name;
  void (*read)(Sampling& sampling, const Value& value, std::string_view name);
};

template <auto kField>
void integer(Sampling& sampling, const Value& value, std::string_view name) {
  sampling.*kField = value.integer(name);
}
template <auto kField>
void real(Sampling& sampling, const Value& value, std::string_view name) {
  sampling.*kField = value.real(name);
}
template <auto kField>
void word(Sampling& sampling, const Value& value, std::string_view name) {
  sampling.*kField = value.text(name);
}
template <auto kField>
void texts(Sampling& sampling, const Value& value, std::string_view name) {
  sampling.*kField = texts_of(value, name);
}
template <auto kField>
void json(Sampling& sampling, const Value& value, std::string_view /*name*/) {
  sampling.*kField = json_of(value);
}

constexpr Setting kSettings[] = {
    {"max_tokens", integer<&Sampling::max_tokens>},
    {"min_tokens", integer<&Sampling::min_tokens>},
    {"num_beams", integer<&Sampling::num_beams>},
    {"length_penalty", real<&Sampling::length_penalty>},
    {"temperature", real<&Sampling::temperature>},
    {"top_k", integer<&Sampling::top_k>},
    {"top_p", real<&Sampling::top_p>},
    {"min_p", real<&Sampling::min_p>},
    {"repetition_penalty", real<&Sampling::repetition_penalty>},
    {"presence_penalty", real<&Sampling::presence_penalty>},
    {"frequency_penalty", real<&Sampling::frequency_penalty>},
    {"seed", integer<&Sampling::seed>},
    {"stop", texts<&Sampling::stop>},
    {"logprobs",
     [](Sampling& sampling, const Value& value, std::string_view name) {
       if (!value.is(Value::Kind::kBool)) sampling.logprobs = value.integer(name);
       if (value.is(Value::Kind::kBool) && value.is_true()) sampling.logprobs = 0;
     }},
    {"schema", json<&Sampling::schema>},
    {"choices", texts<&Sampling::choices>},
    {"tools", json<&Sampling::tools>},
    {"tool_choice", word<&Sampling::tool_choice>},
    {"template_options", json<&Sampling::template_options>},
    {"adapter", [](Sampling& sampling, const Value& value,
                   std::string_view name) { sampling.adapter = to_path(value.text(name)); }},
    {"speculate", [](Sampling& sampling, const Value& value, std::string_view name) {
       sampling.speculate = value.integer(name) != 0;
     }}};

}  // namespace

Sampling LanguageModel::read_settings(std::string_view json) const {
  Sampling sampling;
  text::Dict variables;
  const Value settings = text::parse_json(json, "the JSON of the settings");
  for (const auto& [key, value] : settings.dict("the settings")) {
    const std::string& name = key.text();
    const Setting* setting = std::ranges::find(kSettings, name, &Setting::name);
    // An app may turn thinking off for any model, even one that never thinks.
    const bool is_variable =
        name == "enable_thinking" || (loaded_->chat && loaded_->chat->reads(name) && name != "messages");
    if (setting == std::end(kSettings) && !is_variable)
      fail(ErrorKind::kInput,
           "there is no setting '{:.80}'; choose from {}, or a variable of the chat template{}", name,
           join(kSettings, ", ", [](const Setting& each) { return each.name; }),
           did_you_mean(name, names_in(kSettings, &Setting::name)));
    if (!value.is_given()) continue;
    if (setting != std::end(kSettings)) {
      setting->read(sampling, value, name);
    } else {
      variables.set(key, value);
    }
  }
  if (variables.size() == 0) return sampling;
  const Value others = text::parse_json(sampling.template_options.empty() ? "{}" : sampling.template_options,
                                        "template_options");
  for (const auto& [key, value] : others.dict("template_options")) variables.set(key, value);
  sampling.template_options = to_json(variables);
  return sampling;
}

}  // namespace rushlight

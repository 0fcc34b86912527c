// Turns OpenAI's requests into messages and settings.

#include <algorithm>

#include "base/throw.h"
#include "serve/openai/openai.h"

namespace rushlight::serve {
namespace {

using text::Dict;
using text::List;
using text::Value;
using Kind = Value::Kind;

/// Each would change the reply, so it is not passed over as other unknown fields are.
void refuse_what_we_lack(const Value& request) {
  for (const std::string_view name :
       {"logit_bias", "functions", "audio", "web_search_options", "echo", "suffix", "grammar", "ignore_eos",
        "continue_final_message", "guided_json", "guided_choice", "guided_regex", "json_schema"}) {
    if (request[name].is_true()) unsupported("'{}' is not supported", name);
  }
  for (const std::string_view name : {"n", "best_of"}) {
    if (request[name].is_given() && request[name].integer(name) != 1)
      unsupported("'{}' must be 1; send several requests at once", name);
  }
}

Value schema_of(const Value& format) {
  const std::string& type = format["type"].text("response_format's type");
  if (type == "text") return nullptr;
  if (type == "json_object") return Dict{{"type", "object"}};
  if (type != "json_schema") unsupported("response_format's type must be text, json_object or json_schema");
  return format["json_schema"]["schema"].dict("response_format.json_schema.schema");
}

/// A client names no file, so only the listed fields go through.
Dict settings_of(const Value& request, bool is_chat) {
  constexpr int64_t kTokensOfACompletion = 16;
  Dict settings{{"max_tokens", is_chat ? Value(nullptr) : Value(kTokensOfACompletion)}};
  const auto pass = [&](std::string_view ours, const Value& value) {
    if (value.is_given()) settings.set(ours, value);
  };
  for (const std::string_view name :
       {"max_tokens", "min_tokens", "num_beams", "length_penalty", "temperature", "top_k", "top_p", "min_p",
        "repetition_penalty", "presence_penalty", "frequency_penalty", "seed", "stop"})
    pass(name, request[name]);
  if (request["top_p"] == 0) {
    settings.set("top_p", 1);
    settings.set("top_k", 1);
  }
  pass("max_tokens", request["max_completion_tokens"]);
  pass("logprobs", is_chat && request["logprobs"].is_true() && request["top_logprobs"].is_given()
                       ? request["top_logprobs"]
                       : request["logprobs"]);
  if (request["response_format"].is_given()) pass("schema", schema_of(request["response_format"]));
  if (!is_chat) return settings;
  if (request["tools"].is_given()) pass("tools", request["tools"].list("tools"));
  const Value& choice = request["tool_choice"];
  pass("tool_choice",
       choice.is(Kind::kDict) ? Value(choice["function"]["name"].text("tool_choice.function.name")) : choice);
  Dict options = request["chat_template_kwargs"].is_given()
                     ? request["chat_template_kwargs"].dict("chat_template_kwargs")
                     : Dict();
  if (request["reasoning_effort"].is_given()) options.set("reasoning_effort", request["reasoning_effort"]);
  if (request["reasoning_effort"] == "none") options.set("enable_thinking", false);
  settings.set("template_options", options);
  return settings;
}

/// Templates for text alone take no parts.
Value content_of(const Value& content) {
  if (!content.is(Kind::kList)) return content.is_given() ? content.text("a message's content") : "";
  const bool has_pictures =
      std::ranges::any_of(content.list(), [](const Value& part) { return part["type"] == "image_url"; });
  std::string all;
  for (const Value& part : content.list()) {
    if (part["type"] == "image_url") continue;
    if (part["type"] != "text") unsupported("a message has a part that is neither text nor an image_url");
    all += (all.empty() ? "" : "\n") + part["text"].text("a part's text");
  }
  return has_pictures ? content : all;
}

/// Templates want a call's arguments as an object, and some want a result to have its tool's name.
Messages messages_of(const Value& request) {
  List all;
  Dict names;
  for (const Value& given : request["messages"].list("messages")) {
    Dict message = given.dict("a message");
    if (given["role"] != "assistant" && !given["content"].is_given())
      given["content"].text("a message's content");
    message.set("content", content_of(given["content"]));
    if (given["role"] == "developer") message.set("role", "system");
    List calls;
    for (const Value& call :
         given["tool_calls"].is_given() ? given["tool_calls"].list("tool_calls") : List()) {
      const Value& name = call["function"]["name"];
      Value arguments = call["function"]["arguments"];
      if (arguments.is(Kind::kText))
        arguments =
            text::parse_json(arguments.is_true() ? arguments.text() : "{}", "a tool call's arguments");
      Dict changed = call.dict("a tool call");
      changed.set("function", Dict{{"name", name.text("a tool call's name")},
                                   {"arguments", arguments.dict("a tool call's arguments")}});
      calls.emplace_back(changed);
      if (call["id"].is(Kind::kText)) names.set(call["id"], name);
    }
    message.set("tool_calls", calls.empty() ? Value(nullptr) : Value(calls));
    if (const Value* name = names.find_any(given["tool_call_id"]);
        name != nullptr && !given["name"].is_given())
      message.set("name", *name);
    all.emplace_back(message);
  }
  return Messages::from_json(to_json(all));
}

}  // namespace

Reply start_reply(const Offer& offer, const Value& request, bool is_chat) {
  refuse_what_we_lack(request);
  Sampling sampling = offer.model().read_settings(to_json(settings_of(request, is_chat)));
  sampling.adapter = offer.adapter;
  if (is_chat) return offer.model().generate(messages_of(request), sampling);
  Value prompt = request["prompt"];
  if (prompt.is(Kind::kList) && prompt.is_true() && !prompt.list()[0].is_number()) {
    if (prompt.list().size() > 1) unsupported("there must be one prompt; send several requests at once");
    prompt = Value(prompt.list()[0]);
  }
  if (!prompt.is(Kind::kList)) return offer.model().complete(prompt.text("prompt"), sampling);
  std::vector<int32_t> tokens;
  for (const Value& token : prompt.list())
    tokens.push_back(static_cast<int32_t>(std::clamp<int64_t>(token.integer("a token"), -1, INT32_MAX)));
  return offer.model().complete(tokens, sampling);
}

}  // namespace rushlight::serve

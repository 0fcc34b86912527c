#include "text/chat_template.h"

#include <algorithm>

#include "base/throw.h"

namespace rushlight {

Messages::Messages(const std::vector<Message>& messages) {
  text::List all;
  for (const Message& message : messages) {
    text::expect_utf8(message.role, "a role");
    text::expect_utf8(message.content, "a message");
    all.emplace_back(text::Dict{{"role", message.role}, {"content", message.content}});
  }
  json_ = text::to_json(all);
}

Messages Messages::from_json(std::string json) {
  Messages messages;
  messages.json_ = std::move(json);
  return messages;
}

namespace text {
namespace {

using Kind = Value::Kind;

/// Some templates make a special token of a role's name.
constexpr std::string_view kRoles[] = {"system",   "developer", "user",        "assistant", "tool",
                                       "function", "ipython",   "observation", "model"};

Value node(std::string_view kind, const Value& value, const List& parts = {}) {
  List all{kind, 1, value};
  all.insert(all.end(), parts.begin(), parts.end());
  return all;
}

/// The template that a fixed format stands for.
Value template_of(const language::ChatFormat& format) {
  const auto constant = [](const Value& value) { return node("constant", value); };
  const auto print = [&](const flatbuffers::String* text) {
    return node("print", nullptr,
                {constant(MarkedText(text != nullptr ? view_of(text) : "", Mark::kSpecial))});
  };
  const auto block = [](const List& parts) { return node("block", nullptr, parts); };
  const auto of = [](std::string_view name, const Value& holder) {
    return node("attribute", name, {holder});
  };
  const auto has_role = [&](const Value& message, std::string_view role) {
    return node("test", "==", {of("role", message), constant(role)});
  };
  const auto both = [](const Value& a, const Value& b) { return node("and", nullptr, {a, b}); };
  const auto refuse = [&](std::string_view why) {
    return node("print", nullptr, {node("call", "raise_exception", {constant(why)})});
  };
  const Value message = node("name", "message");
  const Value is_first = of("first", node("name", "loop"));
  const Value before = node("or", nullptr, {of("previtem", node("name", "loop")), node("dict", nullptr)});
  const Value content = node("operator", "+", {constant(""), of("content", message)});
  const Value said = node("print", nullptr, {format.trims() ? node("filter", "trim", {content}) : content});
  const auto user_after = [&](std::string_view role) {
    return both(has_role(message, "user"), has_role(before, role));
  };
  const Value turn =
      node("if", nullptr,
           {both(has_role(message, "system"), is_first),
            format.before_system() != nullptr
                ? block({print(format.before_system()), said, print(format.after_system())})
                : refuse("it has no system prompt"),
            both(has_role(message, "user"), is_first),
            block({print(format.opening()), said, print(format.after_message())}), user_after("system"),
            block({said, print(format.after_message())}), user_after("assistant"),
            block({print(format.after_reply()), said, print(format.after_message())}),
            both(has_role(message, "assistant"),
                 both(has_role(before, "user"), of("nextitem", node("name", "loop")))),
            node("print", nullptr, {content}),
            refuse("the user and the assistant must take turns, and the user come last")});
  return Dict{
      {"tree", node("for", nullptr, {message, node("name", "messages"), constant(true), turn, block({})})}};
}

bool ends_with_marker(const MarkedText& prompt, const Value& marker) {
  const std::string_view text = trim_back(prompt.text);
  const std::string_view own = marker.is(Kind::kText) ? trim_front(trim_back(marker.text())) : "";
  return !own.empty() && text.ends_with(own) && prompt.part(text.size() - own.size()).is_all(Mark::kSpecial);
}

/// For a template that joins them to its own text.
Value with_arguments_as_text(const Value& calls) {
  List all;
  for (const Value& call : calls.list("tool_calls")) {
    Dict function = call["function"].dict("a tool call's function");
    if (const Value& arguments = call["function"]["arguments"]; arguments.is(Kind::kDict))
      function.set("arguments", to_json(arguments));
    Dict changed = call.dict();
    changed.set("function", function);
    all.emplace_back(changed);
  }
  return all;
}

}  // namespace

std::optional<ChatTemplate> ChatTemplate::of(const language::Language& language, const Tokenizer& tokenizer,
                                             bool reads_pictures) try {
  if (language.chat_template() != nullptr) {
    ChatTemplate own(parse_json(view_of(language.chat_template()), "it", Mark::kSpecial), tokenizer);
    own.needs_parts_ = reads_pictures && !own.shows_text_of("user");
    return own;
  }
  if (language.chat() != nullptr) return ChatTemplate(template_of(*language.chat()), tokenizer);
  return std::nullopt;
} catch (const Error& error) {
  if (error.kind() != ErrorKind::kInput) throw;
  malformed("its chat template is damaged: {}", error.what());
}

ChatTemplate::ChatTemplate(const Value& stored, const Tokenizer& tokenizer)
    : stored_(stored), usual_(stored["tree"]), format_(stored, tokenizer) {
  if (stored["tree_for_tools"].is_given()) for_tools_.emplace(stored["tree_for_tools"]);
}

bool ChatTemplate::reads(std::string_view variable) const {
  return usual_.names().contains(variable) || (for_tools_ && for_tools_->names().contains(variable));
}

Value ChatTemplate::prepared(const Value& message) const {
  Dict fields;
  for (const std::string_view name : {"reasoning", "thinking", "reasoning_content"}) {
    if (message[name].is_given()) fields = {{"thinking", message[name]}};
  }
  const Value reasoning = fields.size() > 0 ? fields.begin()->second : Value();
  for (const auto& [key, value] : message.dict()) {
    if (value.is_given()) fields.set(key, value);
  }
  if (message["content"].is(Kind::kList)) {
    List parts = message["content"].list();
    std::ranges::replace_if(parts, is_picture, Value(Dict{{"type", "image"}}));
    fields.set("content", parts);
  } else if (needs_parts_ && message["content"].is(Kind::kText)) {
    fields.set("content", List{Dict{{"type", "text"}, {"text", message["content"]}}});
  }
  if (reasoning.is_defined()) fields.set("reasoning_content", reasoning);
  if (const std::string& role = message["role"].text(); std::ranges::count(kRoles, role) > 0)
    fields.set("role", MarkedText(role, Mark::kSpecial));
  if (message["tool_calls"].is_given() && stored_["calls"]["has_text_arguments"].is_true())
    fields.set("tool_calls", with_arguments_as_text(message["tool_calls"]));
  return fields;
}

MarkedText ChatTemplate::render(const List& messages, const Sampling& sampling) const {
  Value tools = sampling.tools.empty() ? nullptr : parse_json(sampling.tools, "tools");
  if (tools.is_given() && read_tools(tools).empty()) tools = nullptr;
  if (tools.is_given() && !format_.calls)
    unsupported(
        "this model's chat template has no way to show it tools, or none to read its calls; describe them in "
        "the system prompt, and ask for the call with a schema");
  Dict variables = stored_["variables"].is_given() ? stored_["variables"].dict() : Dict();
  variables.set("documents", nullptr);
  variables.set("add_generation_prompt", true);
  if (!sampling.template_options.empty()) {
    const Value options = parse_json(sampling.template_options, "template_options");
    for (const auto& [name, value] : options.dict("template_options")) variables.set(name, value);
  }
  if (const Value* continues = variables.find("continue_final_message");
      continues != nullptr && continues->is_true())
    unsupported(
        "continue_final_message is not supported; add the start of the reply to the tokens of `prompt_of`");
  List all;
  for (const Value& message : messages) all.push_back(prepared(message));
  variables.set("messages", all);
  variables.set("tools", tools);
  return (tools.is_given() && for_tools_ ? *for_tools_ : usual_).render(variables);
}

Expectation ChatTemplate::expectation(const MarkedText& prompt) const {
  using Start = ReplyParser::Start;
  const Value& markers = stored_["reasoning"];
  return {format_,
          ends_with_marker(prompt, markers["open"])    ? Start::kInReasoning
          : ends_with_marker(prompt, markers["close"]) ? Start::kInAnswer
                                                       : Start::kMayReason,
          true};
}

bool ChatTemplate::shows_text_of(std::string_view role) const {
  constexpr std::string_view kProbe = "Probe7a3c9e";
  List messages{Dict{{"role", role}, {"content", kProbe}}};
  if (role != "user") messages.emplace_back(Dict{{"role", "user"}, {"content", "Hi"}});
  std::string shown;
  std::ignore = without_throwing([&] { shown = render(messages, {}).text; });
  return shown.find(kProbe) != std::string::npos;
}

void ChatTemplate::expect_system_prompt() const {
  if (!shows_text_of("system"))
    unsupported("this model's chat format has no system prompt; put it in the first message");
}

List read_messages(const Messages& messages) {
  List all = parse_json(messages.json(), "the list of messages").list("the messages");
  if (all.empty()) fail(ErrorKind::kInput, "there is no message");
  for (const Value& message : all) {
    message.dict("a message");
    message["role"].text("a message's role");
    const Value& content = message["content"];
    if (!content.is(Kind::kText) && !content.is(Kind::kList) && !content.is(Kind::kDict) &&
        (content.is_given() || message["role"] != "assistant"))
      content.text("a message's content");
  }
  return all;
}

Value assistant_message(Value content, const std::string& reasoning, const std::vector<ToolCall>& calls) {
  Dict message{{"role", "assistant"}, {"content", std::move(content)}};
  if (!reasoning.empty()) message.set("reasoning_content", reasoning);
  List listed;
  for (const ToolCall& call : calls) {
    const Dict function{{"name", call.name}, {"arguments", parse_json(call.arguments, "a call's arguments")}};
    listed.emplace_back(Dict{{"id", call.id}, {"type", "function"}, {"function", function}});
  }
  if (!listed.empty()) message.set("tool_calls", listed);
  return message;
}

}  // namespace text
}  // namespace rushlight

#include <chrono>
#include <random>
#include <utility>

#include "base/throw.h"
#include "serve/openai/openai.h"
#include "text/unicode.h"

namespace rushlight::serve {
namespace {

using text::Dict;
using text::List;
using text::Value;

std::string spelling_of(const LanguageModel& model, int32_t token) {
  std::string bytes = model.bytes_of(token);
  return text::take_characters(bytes, true);
}

/// JSON has no infinity.
double finite(float logprob) { return std::max<double>(logprob, -9999); }

Dict odds_of(const LanguageModel& model, int32_t token, float logprob) {
  List bytes;
  for (const unsigned char byte : model.bytes_of(token)) bytes.emplace_back(byte);
  return {{"token", spelling_of(model, token)}, {"logprob", finite(logprob)}, {"bytes", bytes}};
}

Value finish_reason(const Reply& reply) {
  if (!reply.tool_calls().empty()) return "tool_calls";
  return reply.end() == Reply::End::kStopToken || reply.end() == Reply::End::kStopString ? "stop" : "length";
}

Value usage_of(const Reply& reply) {
  const int64_t read = std::min(reply.speed().prompt_tokens, reply.prompt_length());
  return Dict{
      {"prompt_tokens", reply.prompt_length()},
      {"completion_tokens", reply.tokens().size()},
      {"total_tokens", reply.prompt_length() + std::ssize(reply.tokens())},
      {"prompt_tokens_details", Dict{{"cached_tokens", read > 0 ? reply.prompt_length() - read : 0}}}};
}

}  // namespace

Completion::Completion(const Offer& offer, const Value& request, bool is_chat)
    : offer_(offer),
      request_(request),
      is_chat_(is_chat),
      id_(fmt::format("{}cmpl-{:08x}{:08x}", is_chat ? "chat" : "", std::random_device()(),
                      std::random_device()())),
      created_(std::chrono::system_clock::to_time_t(std::chrono::system_clock::now())) {}

Dict Completion::envelope(List choices, bool is_chunk) const {
  return {{"id", id_},
          {"object", !is_chat_  ? "text_completion"
                     : is_chunk ? "chat.completion.chunk"
                                : "chat.completion"},
          {"created", created_},
          {"model", offer_.name},
          {"choices", std::move(choices)}};
}

Value Completion::choice(Value content, Value logprobs, Value finish, bool is_chunk) const {
  return Dict{{"index", 0},
              {!is_chat_  ? "text"
               : is_chunk ? "delta"
                          : "message",
               std::move(content)},
              {"logprobs", std::move(logprobs)},
              {"finish_reason", std::move(finish)}};
}

Value Completion::new_logprobs(const Reply& reply) {
  const std::span<const Logprob> fresh =
      std::span(reply.logprobs()).subspan(std::exchange(logprobs_, reply.logprobs().size()));
  if (fresh.empty()) return nullptr;
  const LanguageModel& model = offer_.model();
  List tokens;
  List own;
  List tops;
  List offsets;
  for (const Logprob& each : fresh) {
    List listed;
    Dict named;
    for (const auto& [token, logprob] : each.top) {
      listed.emplace_back(odds_of(model, token, logprob));
      if (named.find(spelling_of(model, token)) == nullptr)
        named.set(spelling_of(model, token), finite(logprob));
    }
    Dict odds = odds_of(model, each.token, each.logprob);
    odds.set("top_logprobs", listed);
    tokens.push_back(is_chat_ ? Value(odds) : Value(spelling_of(model, each.token)));
    own.emplace_back(finite(each.logprob));
    tops.emplace_back(named);
    offsets.emplace_back(characters_);
    characters_ += text::character_count(spelling_of(model, each.token));
  }
  if (is_chat_) return Dict{{"content", tokens}, {"refusal", nullptr}};
  return Dict{{"tokens", tokens}, {"token_logprobs", own}, {"top_logprobs", tops}, {"text_offset", offsets}};
}

List Completion::calls_of(const Reply& reply, bool is_chunk) const {
  List calls;
  for (const ToolCall& call : reply.tool_calls()) {
    Dict listed{{"id", call.id},
                {"type", "function"},
                {"function", Dict{{"name", call.name}, {"arguments", call.arguments}}}};
    if (is_chunk) listed.set("index", calls.size());
    calls.emplace_back(listed);
    if (request_["parallel_tool_calls"] == false) break;
  }
  return calls;
}

std::optional<Value> Completion::next_chunk(const Reply& reply) {
  const std::string text = reply.text().substr(std::exchange(text_bytes_, reply.text().size()));
  const std::string reasoning =
      reply.reasoning().substr(std::exchange(reasoning_bytes_, reply.reasoning().size()));
  const Value logprobs = new_logprobs(reply);
  Dict delta;
  if (is_chat_ && !std::exchange(has_started_, true)) delta = {{"role", "assistant"}};
  if (!text.empty() || delta.size() > 0) delta.set("content", text);
  if (!reasoning.empty()) delta.set("reasoning_content", reasoning);
  if (delta.size() == 0 && !logprobs.is_given()) return std::nullopt;
  return envelope({choice(is_chat_ ? Value(delta) : Value(text), logprobs, nullptr, true)}, true);
}

List Completion::last_chunks(const Reply& reply) const {
  List chunks;
  if (const List calls = calls_of(reply, true); !calls.empty())
    chunks.emplace_back(envelope({choice(Dict{{"tool_calls", calls}}, nullptr, nullptr, true)}, true));
  chunks.emplace_back(
      envelope({choice(is_chat_ ? Value(Dict()) : Value(""), nullptr, finish_reason(reply), true)}, true));
  if (request_["stream_options"]["include_usage"].is_true()) {
    Dict last = envelope({}, true);
    last.set("usage", usage_of(reply));
    chunks.emplace_back(last);
  }
  return chunks;
}

Value Completion::whole(const Reply& reply) {
  const List calls = calls_of(reply, false);
  Dict message{{"role", "assistant"},
               {"content", reply.text().empty() && !calls.empty() ? Value(nullptr) : Value(reply.text())}};
  if (!reply.reasoning().empty()) message.set("reasoning_content", reply.reasoning());
  if (!calls.empty()) message.set("tool_calls", calls);
  Dict response = envelope({choice(is_chat_ ? Value(message) : Value(reply.text()), new_logprobs(reply),
                                   finish_reason(reply), false)},
                           false);
  response.set("usage", usage_of(reply));
  return response;
}

}  // namespace rushlight::serve

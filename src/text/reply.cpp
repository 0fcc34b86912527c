#include "text/reply.h"

#include <cmath>
#include <utility>

#include "base/throw.h"

namespace rushlight {

Reply::State::State(std::shared_ptr<text::Loaded> loaded, const Sampling& sampling,
                    const text::Expectation& expected)
    : loaded(std::move(loaded)) {
  text::Loaded& model = *this->loaded;
  job->writer =
      std::make_unique<text::Writer>(sampling, expected, model.language, model.tokenizer,
                                     [&]() -> const text::Vocabulary& { return model.vocabulary(); });
  job->adapter = model.adapter(sampling.adapter);
  job->speculates = sampling.speculate;
  wants_tokens = job->writer->tokens_left() > 0;
  beams = text::BeamSearch::of(sampling, model.language, *job);
}

Reply text::start_reply(const std::shared_ptr<Loaded>& loaded, Prompt prompt, const Sampling& sampling,
                        const Expectation& expected) {
  loaded->check_prompt(prompt.tokens, 1);
  auto state = std::make_shared<Reply::State>(loaded, sampling, expected);
  state->start(std::move(prompt));
  return Reply(std::move(state));
}

void Reply::State::start(text::Prompt prompt) {
  prompt_length = std::ssize(prompt.tokens) - std::ssize(generated->tokens);
  job->sequence = std::move(prompt.tokens);
  job->sources = std::move(prompt.sources);
  if (beams) beams->restart();
  if (wants_tokens && !beams) loaded->engine.submit(job);
}

std::optional<text::Piece> Reply::State::next_piece() {
  if (!beams) return loaded->engine.next(*job);
  if (beams->is_over()) return beams->next();
  loaded->engine.with_decoder([&](text::Decoder& decoder) { beams->step(decoder); });
  return std::nullopt;
}

std::string Reply::State::add(text::ReplyParser::Parts parts) {
  generated->text += parts.text;
  generated->reasoning += parts.reasoning;
  std::ranges::move(parts.calls, std::back_inserter(generated->tool_calls));
  return parts.text;
}

std::string Reply::State::step() {
  if (job->is_cancelled || !wants_tokens) {
    end = job->is_cancelled ? End::kCancelled : End::kMaxTokens;
    return {};
  }
  if (std::exchange(is_out_of_room, false)) {
    try {
      if (!make_room)
        fail(ErrorKind::kInput,
             "the context of {} tokens is full; ask for fewer with max_tokens, or compile with a larger "
             "context",
             loaded->language.context());
      start(make_room());
    } catch (const Error&) {
      add(job->writer->flush());
      throw;
    }
  }
  std::optional<text::Piece> piece = next_piece();
  if (!piece) return {};
  if (piece->error) std::rethrow_exception(piece->error);
  if (piece->token >= 0) generated->tokens.push_back(piece->token);
  if (piece->logprob) logprobs.push_back(*std::move(piece->logprob));
  end = piece->end;
  is_out_of_room = piece->is_out_of_room;
  speed = piece->speed;
  return add(std::move(piece->parts));
}

std::optional<std::string> Reply::next() {
  if (state_->end != End::kNotYet) return std::nullopt;
  try {
    return state_->step();
  } catch (...) {
    state_->end = End::kFailed;
    cancel();
    throw;
  }
}

const std::string& Reply::finish() {
  while (next()) {
  }
  return text();
}

void Reply::cancel() { state_->job->is_cancelled = true; }
const std::string& Reply::text() const { return state_->generated->text; }
const std::string& Reply::reasoning() const { return state_->generated->reasoning; }
const std::vector<ToolCall>& Reply::tool_calls() const { return state_->generated->tool_calls; }
const std::vector<int32_t>& Reply::tokens() const { return state_->generated->tokens; }
const std::vector<Logprob>& Reply::logprobs() const { return state_->logprobs; }
Reply::End Reply::end() const { return state_->end; }
int64_t Reply::prompt_length() const { return state_->prompt_length; }
Reply::Speed Reply::speed() const { return state_->speed; }

std::string Reply::message() const {
  return to_json(text::assistant_message(text(), reasoning(), tool_calls()));
}

std::string Reply::json() const {
  using text::Dict, text::List, text::Value;
  const List ends{nullptr, "stop_token", "max_tokens", "cancelled", "failed", "stop_string"};
  // JSON has no infinity.
  const auto entry = [](int32_t token, float logprob) {
    return Dict{{"token", token}, {"logprob", std::max<double>(logprob, -9999)}};
  };
  List odds;
  for (const Logprob& each : logprobs()) {
    List top;
    for (const auto& [token, logprob] : each.top) top.emplace_back(entry(token, logprob));
    Dict own = entry(each.token, each.logprob);
    own.set("top", top);
    odds.emplace_back(own);
  }
  return to_json(Dict{{"message", text::assistant_message(text(), reasoning(), tool_calls())},
                      {"tokens", List(tokens().begin(), tokens().end())},
                      {"logprobs", odds},
                      {"end", ends[static_cast<size_t>(end())]}});
}

}  // namespace rushlight

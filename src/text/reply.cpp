#include "text/reply.h"

#include <chrono>

#include "base/throw.h"

namespace rushlight {

std::string Reply::State::step() {
  const language::Language& language = engine->language();
  if (generated->is_cancelled || std::ssize(generated->tokens) >= sampler.max_tokens()) {
    end = generated->is_cancelled ? End::kCancelled : End::kMaxTokens;
    return {};
  }
  if (std::ssize(sequence) >= language.context()) {
    if (!make_room)
      fail(
          ErrorKind::kInput,
          "the context of {} tokens is full; ask for fewer with max_tokens, or compile with a larger context",
          language.context());
    sequence = make_room();
  }
  const auto start = std::chrono::steady_clock::now();
  const size_t phase = generated->tokens.empty() ? 0 : 1;
  const int64_t count = engine->advance(sequence, logits);
  // A model may have more logits than the tokenizer has tokens.
  logits.resize(std::min<size_t>(logits.size(), engine->tokenizer().size()));
  const int32_t token = logits.empty() ? -1 : sampler.choose(logits, sequence);
  counts[phase] += phase == 0 ? count : token >= 0 ? 1 : 0;
  seconds[phase] += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  if (token < 0) return {};
  if (std::count(language.stop_tokens()->begin(), language.stop_tokens()->end(), token) > 0) {
    end = End::kStopToken;
    return {};
  }
  sequence.push_back(token);
  generated->tokens.push_back(token);
  return engine->tokenizer().is_special(token)
             ? ""
             : engine->tokenizer().bytes_of(token, starts_text && phase == 0);
}

std::optional<std::string> Reply::next() {
  State& state = *state_;
  if (state.end != End::kNotYet) return std::nullopt;
  try {
    state.unfinished_bytes += state.step();
  } catch (...) {
    state.end = End::kFailed;
    throw;
  }
  std::string characters = text::take_characters(state.unfinished_bytes, state.end != End::kNotYet);
  state.generated->text += characters;
  return characters;
}

const std::string& Reply::finish() {
  while (next()) {
  }
  return text();
}

void Reply::cancel() { state_->generated->is_cancelled = true; }
const std::string& Reply::text() const { return state_->generated->text; }
const std::vector<int32_t>& Reply::tokens() const { return state_->generated->tokens; }
Reply::End Reply::end() const { return state_->end; }

Reply::Speed Reply::speed() const {
  const auto rate = [&](int phase) {
    return state_->seconds[phase] > 0 ? static_cast<double>(state_->counts[phase]) / state_->seconds[phase]
                                      : 0;
  };
  return {state_->counts[0], rate(0), rate(1)};
}

}  // namespace rushlight

#include "text/writer.h"

#include <algorithm>
#include <cmath>

#include "base/fingerprint.h"
#include "base/text.h"
#include "base/throw.h"

namespace rushlight::text {
namespace {

constexpr size_t kMostStops = 64;
constexpr size_t kMostStopBytes = 1024;

std::vector<std::string> checked_stops(const Sampling& sampling) {
  if (sampling.stop.size() > kMostStops)
    fail(ErrorKind::kInput, "there are {} stop strings, and {} are the most", sampling.stop.size(),
         kMostStops);
  for (const std::string& stop : sampling.stop) {
    expect_utf8(stop, "a stop string");
    if (stop.empty() || stop.size() > kMostStopBytes)
      fail(ErrorKind::kInput, "a stop string has {} bytes, but must have from 1 to {}", stop.size(),
           kMostStopBytes);
  }
  return sampling.stop;
}

Tools tools_of(const Sampling& sampling, const Expectation& expected) {
  if (sampling.tools.empty() || sampling.tool_choice == "none") return {};
  Tools tools = read_tools(parse_json(sampling.tools, "tools"));
  if (!tools.empty() && !expected.format.calls)
    fail(ErrorKind::kInput, "tools need a chat format, so they go with messages");
  return tools;
}

/// Nine letters and digits, as the strictest templates want. It differs from call to call within a
/// conversation.
std::string call_id(std::span<const int32_t> earlier, size_t index) {
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
  Fingerprint print;
  print.add(index);
  print.add(std::as_bytes(earlier));
  std::string id;
  for (uint64_t rest = print.value(); id.size() < 9; rest /= kLetters.size())
    id += kLetters[rest % kLetters.size()];
  return id;
}

}  // namespace

Writer::Writer(const Sampling& sampling, const Expectation& expected, const language::Language& language,
               const Tokenizer& tokenizer, FunctionRef<const Vocabulary&()> vocabulary)
    : tokenizer_(tokenizer),
      own_(language.generation()),
      min_tokens_(sampling.min_tokens.value_or(own_ != nullptr ? own_->min_tokens() : 0)),
      stop_tokens_(language.stop_tokens()->begin(), language.stop_tokens()->end()),
      sampler_(sampling, language.generation()),
      tools_(tools_of(sampling, expected)),
      parser_(expected.format, expected.start, tools_, checked_stops(sampling)),
      logprobs_(sampling.logprobs),
      starts_text_(expected.starts_text) {
  if (min_tokens_ < 0) fail(ErrorKind::kInput, "min_tokens is {}, but must be 0 or more", min_tokens_);
  Grammar grammar;
  if (const auto allowed =
          allowed_replies(grammar, sampling, expected, tools_, starts_text_ && tokenizer.drops_first_space()))
    constraint_.emplace(std::move(grammar), *allowed, vocabulary(), stop_tokens_);
}

int32_t Writer::choose(std::span<float> logits) {
  if (!constraint_) return sampler_.choose(logits);
  // The likeliest token mostly fits, and checking one costs far less than checking all.
  const int32_t likeliest = likeliest_of(logits);
  if (sampler_.is_greedy() && constraint_->allows(likeliest)) return likeliest;
  if (!constraint_->mask(logits))
    fail(ErrorKind::kFailure, "the model has no token with which the reply could go on as it must");
  return sampler_.choose(logits);
}

void Writer::adjust(std::span<float> logits, std::span<const int32_t> earlier, int64_t written) const {
  sampler_.adjust(logits, earlier);
  if (constraint_) return;
  const auto has = [&](int32_t token) { return 0 <= token && token < std::ssize(logits); };
  for (const int32_t token : stop_tokens_) {
    if (written < min_tokens_ && has(token)) logits[token] = -HUGE_VALF;
  }
  const auto force = [&](int32_t token) {
    if (!has(token)) return;
    std::ranges::fill(logits, -HUGE_VALF);
    logits[token] = 0;
  };
  if (own_ != nullptr && written == 0) force(own_->first_token());
  if (own_ != nullptr && written + 1 == sampler_.max_tokens()) force(own_->last_token());
}

Piece Writer::write(std::span<float> logits, std::span<const int32_t> earlier) {
  // A model may have more logits than the tokenizer has tokens.
  logits = logits.first(std::min<size_t>(logits.size(), tokenizer_.size()));
  const std::vector<float> unchanged =
      logprobs_ ? std::vector(logits.begin(), logits.end()) : std::vector<float>();
  adjust(logits, earlier, count_);
  Piece piece = add(choose(logits), earlier);
  if (logprobs_ && piece.token >= 0) piece.logprob = logprob_of(piece.token, unchanged, *logprobs_);
  return piece;
}

Piece Writer::add(int32_t token, std::span<const int32_t> earlier) {
  Piece piece;
  std::string tag;
  if (is_stop(token)) {
    const bool was_forced =
        own_ != nullptr && own_->last_token() == token && !constraint_ && tokens_left() == 1;
    piece.end = was_forced ? Reply::End::kMaxTokens : Reply::End::kStopToken;
  } else {
    piece.token = token;
    if (tokenizer_.is_special(token)) {
      tag = tokenizer_.tag_of(token);
    } else {
      unfinished_bytes_ += tokenizer_.bytes_of(token, starts_text_ && count_ == 0);
    }
    sampler_.count(token);
    if (++count_ == sampler_.max_tokens()) piece.end = Reply::End::kMaxTokens;
    if (constraint_ && constraint_->accept(token)) piece.end = Reply::End::kStopToken;
  }
  piece.parts = parser_.read(take_characters(unfinished_bytes_, piece.is_last()) + tag, piece.is_last());
  if (constraint_ && piece.end == Reply::End::kStopToken && parser_.has_broken_call())
    fail(ErrorKind::kFailure, "the model has written a tool call that cannot be read: {:.200}",
         printable(piece.parts.text));
  if (parser_.has_stopped()) piece.end = Reply::End::kStopString;
  for (size_t i = 0; i < piece.parts.calls.size(); ++i) piece.parts.calls[i].id = call_id(earlier, i);
  return piece;
}

ReplyParser::Parts Writer::flush() {
  ReplyParser::Parts parts = parser_.read(take_characters(unfinished_bytes_, true), true);
  for (size_t i = 0; i < parts.calls.size(); ++i) parts.calls[i].id = call_id({}, count_ + i);
  return parts;
}

}  // namespace rushlight::text

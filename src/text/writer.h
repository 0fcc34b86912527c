#pragma once

#include <algorithm>
#include <exception>

#include "base/function_ref.h"
#include "text/grammar/constraint.h"
#include "text/reply_parser.h"
#include "text/sampler.h"

namespace rushlight::text {

/// What one token, or one chunk of the prompt, adds to a reply.
struct Piece {
  /// -1 if it adds none.
  int32_t token = -1;
  std::optional<Logprob> logprob;
  ReplyParser::Parts parts;
  Reply::End end = Reply::End::kNotYet;
  /// The context is full, and the reply has not ended.
  bool is_out_of_room = false;
  std::exception_ptr error;
  Reply::Speed speed;

  bool is_last() const { return end != Reply::End::kNotYet || is_out_of_room || error; }
};

/// What a prompt means for the form of its reply.
struct Expectation {
  ReplyFormat format;
  ReplyParser::Start start = ReplyParser::Start::kInAnswer;
  /// Whether the reply is text of its own, and not the rest of the prompt's.
  bool starts_text = false;
};

/// Turns one reply's logits into its tokens and text.
class Writer {
 public:
  /// Throws if a setting is wrong. The language, the tokenizer and the vocabulary must outlive it.
  Writer(const Sampling& sampling, const Expectation& expected, const language::Language& language,
         const Tokenizer& tokenizer, FunctionRef<const Vocabulary&()> vocabulary);

  int64_t tokens_left() const { return sampler_.max_tokens() - count_; }
  bool has_written() const { return count_ > 0; }

  /// Whether it would only take the likeliest token, and say nothing of the odds.
  bool is_plain() const { return sampler_.is_greedy() && !constraint_ && !logprobs_; }
  bool is_stop(int32_t token) const { return std::ranges::count(stop_tokens_, token) > 0; }

  /// Applies the penalties and the bans, for a reply that has so many tokens.
  void adjust(std::span<float> logits, std::span<const int32_t> earlier, int64_t written) const;
  /// Takes a token that was chosen elsewhere.
  Piece add(int32_t token, std::span<const int32_t> earlier);
  /// It changes the logits. `earlier` are the tokens of the prompt and of the reply so far.
  Piece write(std::span<float> logits, std::span<const int32_t> earlier);
  /// What it has held back, for a reply that ends in another way.
  ReplyParser::Parts flush();

 private:
  int32_t choose(std::span<float> logits);

  const Tokenizer& tokenizer_;
  const language::Generation* own_;
  int64_t min_tokens_;
  Tokens stop_tokens_;
  Sampler sampler_;
  Tools tools_;
  ReplyParser parser_;
  std::optional<Constraint> constraint_;
  std::optional<int64_t> logprobs_;
  bool starts_text_;
  int64_t count_ = 0;
  std::string unfinished_bytes_;
};

/// The replies that the settings allow, or nothing if they allow all.
std::optional<Grammar::Id> allowed_replies(Grammar& grammar, const Sampling& sampling,
                                           const Expectation& expected, const Tools& tools,
                                           bool drops_first_space);

}  // namespace rushlight::text

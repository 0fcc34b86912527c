#pragma once

// Generates text with a language model. Link `rushlight::text`. Every failure is a `rushlight::Error`.

#include <optional>

#include "rushlight/runtime.h"

namespace rushlight {

/// How each token is chosen. The penalty comes first, then the temperature, `top_k` and `top_p`. What is
/// left unset is as the model's `generation_config.json` has it, which is by default the likeliest token.
struct Sampling {
  /// 0 always takes the likeliest token.
  std::optional<double> temperature;
  /// Only so many of the likeliest tokens are drawn from. 0 means all.
  std::optional<int64_t> top_k;
  /// Only the fewest likeliest tokens that together have this probability are drawn from.
  std::optional<double> top_p;
  /// Above 1, it makes the tokens of the prompt and of the reply so far less likely.
  std::optional<double> repetition_penalty;
  /// Without one, each reply draws differently.
  std::optional<uint64_t> seed;
  std::optional<int64_t> max_tokens;
};

/// A reply as it is generated. It keeps its model alive, and only `cancel` may be called from another thread.
class Reply {
 public:
  enum class End : uint8_t { kNotYet, kStopToken, kMaxTokens, kCancelled, kFailed };

  struct Speed {
    /// Of the prompt, those that the cache did not hold already.
    int64_t prompt_tokens = 0;
    double prompt_tokens_per_second = 0;
    double tokens_per_second = 0;
  };

  /// Runs the model once, and returns the whole UTF-8 characters that this adds, which may be none. Returns
  /// nothing once the reply has ended. A full context is a failure, after which `text` still holds.
  std::optional<std::string> next();
  /// Calls `next` until the end, and returns all of the text.
  const std::string& finish();
  /// Ends the reply at the following `next`.
  void cancel();

  const std::string& text() const;
  /// Without the stop token.
  const std::vector<int32_t>& tokens() const;
  End end() const;
  Speed speed() const;

  // Internal.
  struct State;
  explicit Reply(std::shared_ptr<State> state) : state_(std::move(state)) {}

 private:
  std::shared_ptr<State> state_;
};

namespace text {
class Engine;
struct Conversation;
}  // namespace text

/// A model with its tokenizer and cache. Copies share them, and calls from several threads take turns. Each
/// reply reuses as much of the cache as its prompt has in common with what ran last.
class LanguageModel {
 public:
  explicit LanguageModel(Program program, const ModelOptions& options = {});

  /// How many tokens a prompt and its reply can have together.
  int64_t context() const;
  bool has_chat_format() const;

  /// The spelling of a special token stays text unless `special`.
  std::vector<int32_t> encode(std::string_view text, bool special = false) const;
  std::string decode(std::span<const int32_t> tokens) const;

  /// Answers one message in the model's chat format. A model that has none continues the text.
  Reply generate(std::string_view prompt, const Sampling& sampling = {}) const;
  /// Continues the text, in no format.
  Reply complete(std::string_view text, const Sampling& sampling = {}) const;
  /// Continues exactly these tokens.
  Reply complete(std::span<const int32_t> tokens, const Sampling& sampling = {}) const;

  /// For each token of the vocabulary, its logit for coming after these.
  std::vector<float> logits(std::span<const int32_t> tokens) const;

 private:
  friend class Chat;
  std::shared_ptr<text::Engine> engine_;
};

struct ChatOptions {
  /// Without one, the chat format's own.
  std::optional<std::string> system;
  /// Whether the model forgets the oldest turns when its context is full. If not, that is a failure.
  bool drop_oldest = false;
};

/// For one thread at a time, together with its replies. A message that is refused leaves it as it was.
class Chat {
 public:
  struct Turn {
    std::string message;
    std::string reply;
  };

  explicit Chat(const LanguageModel& model, const ChatOptions& options = {});
  Chat(Chat&&) = default;
  Chat& operator=(Chat&&) = default;

  /// The reply joins the chat as it is generated. One that is still under way is cancelled.
  Reply send(std::string_view message, const Sampling& sampling = {});

  const std::optional<std::string>& system() const;
  /// All of them, including the first `dropped`, which the model no longer sees.
  std::vector<Turn> turns() const;
  int64_t dropped() const;

  /// The file has the system prompt and the turns. Any model can go on with it, and first reads them again.
  /// Saving again to the file that was last restored or saved is refused if another chat has since changed
  /// it.
  void save(const std::filesystem::path& path) const;
  void restore(const std::filesystem::path& path);

 private:
  std::shared_ptr<text::Conversation> conversation_;
};

}  // namespace rushlight

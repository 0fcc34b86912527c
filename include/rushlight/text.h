#pragma once

// Generates text with a language model. Link `rushlight::text`. Every failure is a `rushlight::Error`.

#include <optional>

#include "rushlight/runtime.h"

namespace rushlight {

/// How a reply is made. The penalties come first, then what constrains the tokens, the temperature, `top_k`,
/// `top_p` and `min_p`. What is left unset is as the model's `generation_config.json` has it, which is by
/// default the likeliest token.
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
  /// No token is drawn that has less than this share of the likeliest one's probability.
  std::optional<double> min_p;
  /// These are taken from the logit of each token that the reply has: once, and for each time that it has it.
  double presence_penalty = 0;
  double frequency_penalty = 0;

  /// The answer ends before the first of these.
  std::vector<std::string> stop;
  /// If set, each token comes with its log-probability, and with so many of the likeliest, up to 20.
  std::optional<int64_t> logprobs;
  /// A JSON Schema that the answer must satisfy.
  std::string schema;
  /// The answer must be one of these.
  std::vector<std::string> choices;
  /// A JSON list of the functions that the model may call, as OpenAI and transformers write it.
  std::string tools;
  /// "auto" if empty, "none", "required", or the name of the tool that must be called.
  std::string tool_choice;
  /// A JSON object of more variables for the chat template, such as `enable_thinking`.
  std::string template_options;
  /// The file of a LoRA adapter.
  std::filesystem::path adapter;
  /// Whether to guess tokens ahead, which changes only the speed.
  bool speculate = true;

  /// The model does not stop before it has written so many tokens.
  std::optional<int64_t> min_tokens;
  /// Above 1, so many replies are followed at once, and the likeliest comes whole at the end. Its
  /// log-probability is divided by its length to the power of `length_penalty`.
  std::optional<int64_t> num_beams;
  std::optional<double> length_penalty;
};

struct Message {
  /// Such as "system", "user", "assistant" or "tool".
  std::string role;
  std::string content;
};

/// A conversation, or the next part of one.
class Messages {
 public:
  Messages(std::initializer_list<Message> messages) : Messages(std::vector(messages)) {}
  explicit Messages(const std::vector<Message>& messages);
  /// A list as transformers takes it, which can also have reasoning and tool calls.
  static Messages from_json(std::string json);

  const std::string& json() const { return json_; }

 private:
  Messages() = default;
  std::string json_;
};

struct ToolCall {
  std::string id;
  std::string name;
  /// A JSON object.
  std::string arguments;
};

/// As the model gives it, before any setting changes it.
struct Logprob {
  int32_t token;
  float logprob;
  /// The likeliest tokens, with theirs.
  std::vector<std::pair<int32_t, float>> top;
};

/// A reply as it is generated. It keeps its model alive, and only `cancel` may be called from another thread.
class Reply {
 public:
  enum class End : uint8_t { kNotYet, kStopToken, kMaxTokens, kCancelled, kFailed, kStopString };

  struct Speed {
    /// Of the prompt, those that the cache did not hold already.
    int64_t prompt_tokens = 0;
    double prompt_tokens_per_second = 0;
    double tokens_per_second = 0;
  };

  /// Takes one token further, and returns the whole UTF-8 characters that this adds to the answer, which may
  /// be none. Returns nothing once the reply has ended. A full context is a failure, after which `text` still
  /// holds.
  std::optional<std::string> next();
  /// Calls `next` until the end, and returns all of the text.
  const std::string& finish();
  /// Ends the reply at the following `next`.
  void cancel();

  /// The answer so far, without reasoning and tool calls.
  const std::string& text() const;
  const std::string& reasoning() const;
  /// They come when the reply ends.
  const std::vector<ToolCall>& tool_calls() const;
  /// All of them, but for the stop token.
  const std::vector<int32_t>& tokens() const;
  /// For each of those, if they were asked for.
  const std::vector<Logprob>& logprobs() const;
  End end() const;
  /// How many tokens the prompt has, cached or not.
  int64_t prompt_length() const;
  Speed speed() const;

  /// The assistant's message, as the JSON object to add to the conversation.
  std::string message() const;
  /// An object with the "message", "tokens", "logprobs" and "end".
  std::string json() const;

  // Internal.
  struct State;
  explicit Reply(std::shared_ptr<State> state) : state_(std::move(state)) {}

 private:
  std::shared_ptr<State> state_;
};

namespace text {
struct Loaded;
struct Conversation;
}  // namespace text

/// A model with its tokenizer, which copies share. Any thread may call it. Each reply has a KV cache of its
/// own, which starts from the longest one that a chat or a recent reply has for the same tokens. All replies
/// that are under way are decoded together, whichever of them is read.
class LanguageModel {
 public:
  /// A `draft` is a smaller model with the same tokenizer, which guesses tokens ahead.
  explicit LanguageModel(Program program, const ModelOptions& options = {},
                         std::optional<Program> draft = {});

  /// How many tokens a prompt and its reply can have together.
  int64_t context() const;
  bool has_chat_format() const;

  /// The spelling of a special token stays text unless `special`.
  std::vector<int32_t> encode(std::string_view text, bool special = false) const;
  std::string decode(std::span<const int32_t> tokens) const;
  /// They need not be whole characters.
  std::string bytes_of(int32_t token) const;

  /// From a JSON object with the names of `Sampling`'s fields, and of the chat template's variables.
  Sampling read_settings(std::string_view json) const;
  /// The tokens that `generate` starts from.
  std::vector<int32_t> prompt_of(const Messages& messages, const Sampling& sampling = {}) const;

  /// Gives the assistant's next message.
  Reply generate(const Messages& messages, const Sampling& sampling = {}) const;
  /// Answers one message in the model's chat format. A model that has none continues the text. An
  /// encoder-decoder answers it, as it does the text or the tokens of `complete`.
  Reply generate(std::string_view prompt, const Sampling& sampling = {}) const;
  /// Continues the text, in no format.
  Reply complete(std::string_view text, const Sampling& sampling = {}) const;
  /// Continues exactly these tokens.
  Reply complete(std::span<const int32_t> tokens, const Sampling& sampling = {}) const;

  /// For each token of the vocabulary, its logit for coming after these.
  std::vector<float> logits(std::span<const int32_t> tokens) const;

 private:
  friend class Chat;
  friend class Task;
  std::shared_ptr<text::Loaded> loaded_;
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
    /// If several were sent at once, or one that is not the user's, it is their JSON.
    std::string message;
    std::string reply;
  };

  explicit Chat(const LanguageModel& model, const ChatOptions& options = {});
  Chat(Chat&&) = default;
  Chat& operator=(Chat&&) = default;

  /// The reply joins the chat as it is generated. One that is still under way is cancelled.
  Reply send(std::string_view message, const Sampling& sampling = {});
  /// The same for other messages, such as the results of tools.
  Reply send(const Messages& messages, const Sampling& sampling = {});

  const std::optional<std::string>& system() const;
  /// All of them, including the first `dropped`, which the model no longer sees.
  std::vector<Turn> turns() const;
  int64_t dropped() const;

  /// The file has the system prompt and the turns. Any model can go on with it, and first reads them again.
  /// With the `cache` too, the same model need not. Saving again to the file that was last restored or saved
  /// is refused if another chat has since changed it.
  void save(const std::filesystem::path& path, bool cache = false) const;
  void restore(const std::filesystem::path& path);

 private:
  std::shared_ptr<text::Conversation> conversation_;
};

}  // namespace rushlight

#pragma once

// What makes a program a language model. `rushlight.llm.compile` works all of it out from transformers'
// files.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace rushlight {

/// For a model without a chat template. A chat is `opening`, or the system prompt between its two texts; then
/// a message, `after_message`, the reply, `after_reply`, the next message, and so on.
struct ChatFormat {
  std::string opening;
  /// Nothing if the model takes no system prompt.
  std::optional<std::string> before_system;
  std::string after_system;
  std::string after_message;
  std::string after_reply;
  /// Whether messages lose the white space at their ends.
  bool trims = false;
};

/// How the model's makers want tokens chosen.
struct Generation {
  // What a `Sampling` leaves open. With a `max_tokens` of 0, a reply goes on until the model stops.
  double temperature = 0;
  int64_t top_k = 0;
  double top_p = 1;
  double repetition_penalty = 1;
  int64_t max_tokens = 0;
  /// No token is drawn that has less than this share of the likeliest one's probability.
  double min_p = 0;
  /// Unless it is 0, no run of so many tokens comes twice.
  int64_t no_repeat_ngram_size = 0;
  /// Runs of tokens that a reply never completes.
  std::vector<std::vector<int32_t>> banned;
  /// No stop token comes before so many others.
  int64_t min_tokens = 0;
  /// Unless they are -1, a reply starts with the one, and has the other as the last that `max_tokens` allows.
  int32_t first_token = -1;
  int32_t last_token = -1;
  int64_t num_beams = 1;
  double length_penalty = 1;
  /// A beam search ends once it has `num_beams` replies (1), once a better one is unlikely (0), or once there
  /// can be none (-1).
  int8_t early_stopping = 0;
};

/// The first method takes up to `chunk` tokens as int64 [1, count] and the first one's position
/// as int64 [1], and gives the logits after the last as float32 [1, vocabulary]. What it keeps of a position
/// must depend only on the tokens up to there, so that a call may start again at any earlier one.
///
/// If tokens meet only through KV caches and recurrent state, and the logits are the last row of those of all
/// tokens, the compiler lets one run serve several conversations.
///
/// A second method is an encoder, with one input. The first then has a third input, with a row per token:
/// - An encoder-decoder's encoder writes the caches of cross-attention. Each row is their length, as int64.
/// - Any other encoder gives float32 rows, which are the embeddings of the tokens that are -1.
struct Language {
  /// The content of a `tokenizer.json`.
  std::string tokenizer;
  std::optional<ChatFormat> chat;
  /// What stands before text that is not a chat.
  std::vector<int32_t> prefix;
  std::vector<int32_t> stop_tokens;
  int64_t context = 0;
  int64_t chunk = 0;
  /// Whether the method takes only one token or a whole chunk.
  bool has_fixed_chunks = false;
  Generation generation;
  /// Patterns that list the characters of a class, so that it does not depend on the device's release of
  /// Unicode. A class is named as in a pattern, such as `\p{L}` or `[:alpha:]`, and may have another list for
  /// use in brackets, as `[\w]`. Those that normalizers and pre-tokenizers have built in go by the names in
  /// python/rushlight/llm/_classes.py.
  std::map<std::string, std::string> classes;
  /// In place of `chat`: a parsed Jinja template, as the JSON that docs/format.md describes.
  std::string chat_template;
  /// If it is larger than `context`, it takes the place of that wherever the compiler can make the caches
  /// pages.
  int64_t longest_context = 0;
  /// Whether some state is recurrent. The method expands that to a row for each token, and sets it to the
  /// last row of what it makes of those. The compiler then lets each token start from the state of the one
  /// before.
  bool is_recurrent = false;
  /// If not 0, it is an encoder-decoder, whose encoder gives at most so many positions. A text reaches the
  /// encoder between `prefix` and `suffix`, and the decoder begins with `start`.
  int64_t source_length = 0;
  std::vector<int32_t> suffix;
  std::vector<int32_t> start;
};

/// What makes a program one that `rushlight/tasks.h` loads. `rushlight.tasks.compile` works it out.
struct TaskDescription {
  /// The JSON that docs/format.md describes.
  std::string settings;
  /// As in a `Language`, for a model that reads text and writes none.
  std::string tokenizer;
  std::map<std::string, std::string> classes;
};

}  // namespace rushlight

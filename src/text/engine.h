#pragma once

#include "host/model_mutex.h"
#include "rushlight/runtime.h"
#include "text/tokenizer.h"

namespace rushlight::text {

/// Checks the bytes, which must outlive what refers to them.
const language::Language& open_language(std::span<const std::byte> bytes);

/// A language model's method, and the tokens that its KV cache holds.
class Engine {
 public:
  Engine(Program program, const ModelOptions& options);

  const language::Language& language() const { return language_; }
  const Tokenizer& tokenizer() const { return tokenizer_; }

  /// Throws unless there are tokens, all are in the vocabulary, and they leave `room` in the context.
  void check_prompt(std::span<const int32_t> tokens, int64_t room) const;

  /// Runs the first chunk of `tokens` that the KV cache lacks, and returns its length. If it was the last,
  /// `logits` gets those of the token to follow; if not, it is emptied.
  int64_t advance(std::span<const int32_t> tokens, std::vector<float>& logits);

 private:
  const language::Language& language_;
  Tokenizer tokenizer_;
  Model model_;
  int64_t vocabulary_;
  host::ModelMutex mutex_;
  Tokens cached_;
  bool may_hold_nan_ = false;
  std::vector<int64_t> chunk_;
};

}  // namespace rushlight::text

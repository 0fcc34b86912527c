#pragma once

#include "text/grammar/grammar.h"
#include "text/tokenizer/tokenizer.h"

namespace rushlight::text {

/// The tokens' bytes in order, so that a walk over them takes each shared start once. A special token has its
/// tag.
class Vocabulary {
 public:
  struct Entry {
    std::string bytes;
    int32_t token;
    /// How many bytes it shares with the one before.
    uint32_t shared = 0;
    /// The next entry that shares fewer with its own forerunner.
    uint32_t next_branch = 0;
  };

  explicit Vocabulary(const Tokenizer& tokenizer);

  const std::vector<Entry>& entries() const { return entries_; }
  /// Empty for a token that no grammar takes.
  std::string_view bytes_of(int32_t token) const {
    return places_[token] >= 0 ? std::string_view(entries_[places_[token]].bytes) : "";
  }

 private:
  std::vector<Entry> entries_;
  std::vector<int32_t> places_;
};

/// Keeps a reply within a language.
class Constraint {
 public:
  Constraint(Grammar grammar, Grammar::Id language, const Vocabulary& vocabulary, Tokens stop_tokens)
      : grammar_(std::move(grammar)),
        rest_(language),
        vocabulary_(vocabulary),
        stop_tokens_(std::move(stop_tokens)) {}

  bool allows(int32_t token);
  /// Gives minus infinity to each token that it does not allow. Returns whether any is left.
  bool mask(std::span<float> logits);
  /// Returns whether nothing more can follow.
  bool accept(int32_t token) {
    rest_ = grammar_.after(rest_, vocabulary_.bytes_of(token));
    return grammar_.has_only_empty(rest_);
  }

 private:
  const std::vector<uint8_t>& allowed_tokens(size_t count);

  Grammar grammar_;
  Grammar::Id rest_;
  const Vocabulary& vocabulary_;
  Tokens stop_tokens_;
  /// A long string stays in one state.
  Grammar::Id masked_ = Grammar::kNothing;
  std::vector<uint8_t> is_allowed_;
};

}  // namespace rushlight::text

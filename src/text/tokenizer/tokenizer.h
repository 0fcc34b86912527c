#pragma once

#include <array>
#include <map>

#include "text/marked_text.h"
#include "text/tokenizer/lexicon.h"

namespace rushlight::text {

using Tokens = std::vector<int32_t>;

/// It gives the tokens that the `tokenizers` library does.
class Tokenizer {
 public:
  /// Checks the table, which must outlive it.
  explicit Tokenizer(const language::Tokenizer& table);

  int32_t size() const { return lexicon_.size(); }
  bool is_special(int32_t token) const { return is_special_[token]; }

  /// Appends the tokens of valid text. Some tokenizers treat the start of all text differently.
  void encode(const MarkedText& text, bool is_start, Tokens& tokens) const;
  /// Those of a user's valid text, each with the characters that it comes from.
  Tokens encode(std::string_view text, std::vector<Span>& spans) const;
  /// Whether it is one of WordPiece's that cannot start a word.
  bool continues_word(int32_t token) const;

  std::string decode(std::span<const int32_t> tokens) const;
  /// They need not be whole characters.
  std::string bytes_of(int32_t token, bool is_start) const;
  bool drops_first_space() const { return table_.drops_first_space(); }

  /// These two bytes are in no valid text. In a reply that is still to be parsed, they stand around the
  /// spelling of each special token.
  static constexpr char kTagStart = '\xff';
  static constexpr char kTagEnd = '\xfe';
  std::string tag_of(int32_t token) const {
    return kTagStart + std::string(lexicon_.spelling(token)) + kTagEnd;
  }
  std::string with_tags(std::string_view text) const;

 private:
  struct Added {
    std::string content;
    const language::Added* stored;
  };
  struct Output {
    Tokens& tokens;
    /// It may be null.
    std::vector<Span>* spans;

    void add(int32_t token, const Passage& passage, Span span) const;
  };

  Passage normalize(Passage passage) const;
  /// `marks` are those of a `MarkedText`.
  const Added* added_at(std::string_view text, std::string_view marks, size_t at, bool is_normalized) const;
  void split_at_added(const Passage& passage, std::string_view marks, bool is_normalized, bool is_start,
                      const Output& output) const;
  void split(Passage piece, std::span<const TokenizerStep> steps, bool is_start, const Output& output) const;

  const language::Tokenizer& table_;
  Lexicon lexicon_;
  std::vector<TokenizerStep> normalizers_;
  std::vector<TokenizerStep> splitters_;
  /// By first byte, the longest first.
  std::array<std::vector<Added>, 256> added_;
  /// The spellings of the added tokens that are normalized.
  std::map<int32_t, std::string> normalized_;
  std::vector<bool> is_special_;
  /// For each token, the byte that it stands for, or -1.
  std::vector<int16_t> fallback_bytes_;
};

}  // namespace rushlight::text

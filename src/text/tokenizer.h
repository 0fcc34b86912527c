#pragma once

#include <array>
#include <map>
#include <optional>
#include <span>

#include "format/text_generated.h"
#include "text/marked_text.h"
#include "text/unicode.h"

namespace rushlight::text {

using Tokens = std::vector<int32_t>;

inline std::string_view view_of(const flatbuffers::String* text) { return {text->c_str(), text->size()}; }

/// Byte-pair encoding, as the `tokenizers` library does it.
class Tokenizer {
 public:
  /// Checks the table, which must outlive it.
  explicit Tokenizer(const language::Tokenizer& table);

  int32_t size() const { return static_cast<int32_t>(table_.ends()->size()); }
  bool is_special(int32_t token) const { return is_special_[token]; }

  /// Appends the tokens of valid text. Some tokenizers treat the start of all text differently.
  void encode(const MarkedText& text, bool is_start, Tokens& tokens) const;

  std::string decode(std::span<const int32_t> tokens) const;
  /// They need not be whole characters.
  std::string bytes_of(int32_t token, bool is_start) const;
  bool drops_first_space() const { return table_.drops_first_space(); }

  /// These two bytes are in no valid text. In a reply that is still to be parsed, they stand around the
  /// spelling of each special token.
  static constexpr char kTagStart = '\xff';
  static constexpr char kTagEnd = '\xfe';
  std::string tag_of(int32_t token) const { return kTagStart + std::string(spelling(token)) + kTagEnd; }
  std::string with_tags(std::string_view text) const;

 private:
  struct Step {
    const language::Step* stored;
    std::optional<Pattern> pattern;
  };
  struct Added {
    std::string content;
    const language::Added* stored;
  };

  std::string_view spelling(int32_t token) const;
  int32_t find(std::string_view wanted) const;
  const language::Merge* find_merge(int32_t left, int32_t right) const;
  std::string normalize(std::string text) const;
  const Added* added_at(const MarkedText& text, size_t at, bool is_normalized) const;
  void split_at_added(const MarkedText& text, bool is_normalized, bool is_start, Tokens& tokens) const;
  void split(std::string piece, std::span<const Step> steps, bool is_start, Tokens& tokens) const;
  Tokens letters_of(std::string_view word) const;
  void merge(std::string_view word, Tokens& tokens) const;

  const language::Tokenizer& table_;
  std::vector<Step> normalizers_;
  std::vector<Step> splitters_;
  /// By first byte, the longest first.
  std::array<std::vector<Added>, 256> added_;
  /// The spellings of the added tokens that are normalized.
  std::map<int32_t, std::string> normalized_;
  std::vector<bool> is_special_;
  /// For each token, the byte that it stands for, or -1.
  std::vector<int16_t> fallback_bytes_;
};

}  // namespace rushlight::text

#pragma once

#include <span>

#include "text/tokenizer/step.h"

namespace rushlight::text {

template <class T>
std::span<const T> span_of(const flatbuffers::Vector<const T*>* structs) {
  return {reinterpret_cast<const T*>(structs->Data()), structs->size()};
}

/// A tokenizer's vocabulary, and its model: byte-pair encoding, WordPiece or Unigram.
class Lexicon {
 public:
  /// A token, and the bytes of the word that it stands for.
  struct Part {
    int32_t token;
    Span span;
  };
  using Parts = std::vector<Part>;

  /// Checks the table, which must outlive it.
  explicit Lexicon(const language::Tokenizer& table);

  int32_t size() const { return static_cast<int32_t>(table_.ends()->size()); }
  bool has(int32_t token) const { return 0 <= token && token < size(); }
  std::string_view spelling(int32_t token) const;

  /// For valid text that is not empty.
  Parts parts_of(std::string_view word) const;

 private:
  /// In the order of their spellings.
  using Candidates = std::span<const int32_t>;

  Candidates all() const { return {table_.by_spelling()->data(), table_.by_spelling()->size()}; }
  /// Those that start with the text. One that is equal to it comes first.
  Candidates starting_with(std::string_view start, Candidates among) const;
  int32_t find(std::string_view wanted) const;
  /// Adds a token for each byte, if there are such.
  bool add_bytes(std::string_view word, Span span, Parts& parts) const;

  const language::Merge* find_merge(int32_t left, int32_t right) const;
  Parts letters_of(std::string_view word) const;
  Parts by_merging(std::string_view word) const;
  Parts by_longest_pieces(std::string_view word) const;
  Parts by_likeliest_path(std::string_view word) const;

  const language::Tokenizer& table_;
};

}  // namespace rushlight::text

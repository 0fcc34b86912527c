#pragma once

#include <bitset>
#include <optional>
#include <unordered_map>

#include "format/text_generated.h"
#include "text/tokenizer/passage.h"
#include "text/unicode.h"

namespace rushlight::text {

inline std::string_view view_of(const flatbuffers::String* text) { return {text->c_str(), text->size()}; }

/// Throws unless it is true.
void expect_sound_tokenizer(bool is_sound);

/// A normalizer or a pre-tokenizer. format/text.fbs says what each does.
class TokenizerStep {
 public:
  /// Checks the table, which must outlive it.
  explicit TokenizerStep(const language::Step& stored);

  bool splits() const;
  /// For one that splits.
  std::vector<Span> pieces(std::string_view text) const;
  /// For any other. Some treat the start of all text differently.
  Passage changed(Passage passage, bool is_start) const;

 private:
  std::vector<Pattern::Part> divide(std::string_view text) const;
  void add_changed(const Passage& from, const Pattern::Part& part, Passage& to) const;
  void add_mapped(const Passage& from, const Pattern::Part& part, Passage& to) const;
  void add_normalized(const Passage& from, Span span, Passage& to) const;

  const language::Step* stored_;
  std::optional<Pattern> pattern_;
  std::unordered_map<std::string_view, std::string_view> map_;
  /// The first bytes of its keys.
  std::bitset<256> is_mapped_;
};

}  // namespace rushlight::text

#pragma once

#include "rushlight/tasks.h"
#include "tasks/settings.h"

namespace rushlight::tasks {

/// Turns texts into what an encoder reads: it cuts them to length, and adds the model's own tokens.
class Framer {
 public:
  /// The table must outlive it.
  Framer(const language::Tokenizer& table, const Value& settings);

  const text::Tokenizer& tokenizer() const { return tokenizer_; }
  /// How many tokens of a single text fit, and how many of the model's own stand before those.
  size_t room() const { return room_in(single_); }
  size_t lead() const;

  /// All of a text's tokens, without types.
  Encoding tokens_of(std::string_view text, bool with_offsets) const;
  /// `second` may be null.
  Encoding framed(const Encoding& first, const Encoding* second = nullptr) const;

 private:
  struct Slot {
    /// -1 stands for the first text, and -2 for the second.
    int32_t token;
    int32_t type;
  };
  using Frame = std::vector<Slot>;

  Frame read_frame(const Value& slots, size_t texts) const;
  size_t room_in(const Frame& frame) const;

  text::Tokenizer tokenizer_;
  size_t longest_;
  bool cuts_start_;
  bool trims_offsets_;
  Frame single_;
  Frame pair_;
};

/// Some of the tokens, with their offsets.
Encoding part_of(const Encoding& whole, size_t first, size_t count);

}  // namespace rushlight::tasks

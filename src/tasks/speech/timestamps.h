#pragma once

// Whisper writes each segment between two timestamps, which are the last tokens of its vocabulary.

#include "tasks/speech/recogniser.h"

namespace rushlight::tasks {

struct Timestamps {
  /// The token for the time 0, and how many samples each later one adds.
  int32_t first;
  int64_t step;
  /// The latest that may open a window, counted from the first.
  int64_t latest_start;
  /// The tokens before this are text.
  int32_t stop;

  bool has(int32_t token) const { return token >= first; }
  int64_t sample_of(int32_t token) const { return (token - first) * step; }

  /// Forbids what would break the pairs or go back in time.
  void constrain(std::span<float> logits, std::span<const int32_t> written) const;
  /// A segment that the window's end has cut off is left for the next window.
  Heard divide(std::span<const int32_t> written, int64_t samples, const text::Tokenizer& tokenizer) const;
};

}  // namespace rushlight::tasks

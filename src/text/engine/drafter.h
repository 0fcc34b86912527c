#pragma once

// Guesses at a reply's next tokens, which the model then checks in one run. A wrong guess costs only time.

#include "text/engine/decoder.h"

namespace rushlight::text {

/// What one more row costs, as a share of a run for one. It is timed, since it is far less where memory is
/// slow beside the CPU.
class RowCost {
 public:
  double share() const { return share_; }
  void add(int64_t rows, double seconds);

 private:
  double share_ = 0.25;
  double single_seconds_ = 0;
};

/// Each reply has its own, since it learns how often its guesses are right.
class Drafter {
 public:
  /// Up to `most` tokens to follow the sequence. Each is there only if the chance that all up to it are right
  /// is above `price`, which is what checking a token costs as a share of a run. `model` is the draft model,
  /// or null.
  Tokens draft(std::span<const int32_t> sequence, int64_t most, double price, Decoder* model,
               double model_price);

  /// Tells it the token that has come after the sequence, guessed or not.
  void observe(std::span<const int32_t> sequence, int32_t token);

  /// Hands its cache back to the draft model.
  void finish(Decoder* model);

 private:
  /// An earlier place where the sequence's last tokens stand too.
  struct Match {
    int64_t end = 0;
    int64_t length = 0;
  };
  /// Recent guesses count most.
  struct Record {
    double hits = 0;
    double tries = 0;

    void add(bool is_hit);
    double chance(double expected) const;
  };
  static constexpr int64_t kLongestMatch = 12;

  static Match longest_match(std::span<const int32_t> sequence);
  double chance_after(int64_t length) const;
  Tokens from_ngrams(std::span<const int32_t> sequence, int64_t most, double price) const;
  Tokens from_model(std::span<const int32_t> sequence, int64_t most, double price, Decoder& model);

  /// By the length of the match.
  std::array<Record, kLongestMatch + 1> matches_;
  Record model_;
  std::optional<Cache> cache_;
  /// What the draft model has guessed, and is still to be observed. The next is last.
  Tokens awaited_;
};

}  // namespace rushlight::text

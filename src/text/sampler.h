#pragma once

#include <map>
#include <random>

#include "format/text_generated.h"
#include "rushlight/text.h"

namespace rushlight::text {

/// The largest, or NaN if any is.
float largest_of(std::span<const float> numbers);

/// The first of the largest. Throws unless that is finite.
int32_t likeliest_of(std::span<const float> logits);

/// The logarithm of the sum of their exponentials.
float log_sum_exp(std::span<const float> logits);

/// With so many of the likeliest tokens.
Logprob logprob_of(int32_t token, std::span<const float> logits, int64_t top);

class Sampler {
 public:
  /// Throws if a setting is out of range. `own` is the model's, which may be null and must outlive this.
  Sampler(const Sampling& sampling, const language::Generation* own);

  int64_t max_tokens() const { return max_tokens_; }

  bool is_greedy() const { return temperature_ == 0 || top_k_ == 1; }

  /// Applies the penalties and the bans. `earlier` are the tokens of the prompt and of the reply so far.
  void adjust(std::span<float> logits, std::span<const int32_t> earlier) const;
  int32_t choose(std::span<const float> logits);
  /// Tells it that the reply has this token.
  void count(int32_t token);

 private:
  struct Candidate {
    double weight;
    int32_t token;
  };

  void penalize(std::span<float> logits, std::span<const int32_t> earlier) const;
  void forbid(std::span<float> logits, std::span<const int32_t> earlier) const;
  int32_t draw(std::span<const float> logits, float top);

  const language::Generation* own_;
  double temperature_;
  int64_t top_k_;
  double top_p_;
  double min_p_;
  double penalty_;
  double presence_penalty_;
  double frequency_penalty_;
  int64_t max_tokens_;
  std::map<int32_t, int64_t> counts_;
  std::mt19937_64 random_;
  std::vector<Candidate> candidates_;
};

}  // namespace rushlight::text

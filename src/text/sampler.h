#pragma once

#include <random>

#include "format/text_generated.h"
#include "rushlight/text.h"

namespace rushlight::text {

class Sampler {
 public:
  /// Throws if a setting is out of range. `own` is the model's, which may be null and must outlive this.
  Sampler(const Sampling& sampling, const language::Generation* own);

  int64_t max_tokens() const { return max_tokens_; }

  /// It changes the logits. `earlier` are the tokens of the prompt and of the reply so far.
  int32_t choose(std::span<float> logits, std::span<const int32_t> earlier);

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
  int64_t max_tokens_;
  std::mt19937_64 random_;
  std::vector<Candidate> candidates_;
};

}  // namespace rushlight::text

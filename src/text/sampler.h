#pragma once

#include <random>

#include "rushlight/text.h"

namespace rushlight::text {

class Sampler {
 public:
  /// Throws if a setting is out of range.
  explicit Sampler(const Sampling& sampling);

  /// It changes the logits. `earlier` are the tokens that the penalty is for.
  int32_t choose(std::span<float> logits, std::span<const int32_t> earlier);

 private:
  struct Candidate {
    double weight;
    int32_t token;
  };

  int32_t draw(std::span<const float> logits, float top);

  Sampling sampling_;
  std::mt19937_64 random_;
  std::vector<Candidate> candidates_;
};

}  // namespace rushlight::text

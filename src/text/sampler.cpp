#include "text/sampler.h"

#include <algorithm>
#include <cmath>

#include "base/throw.h"

namespace rushlight::text {
namespace {

template <class T>
void expect(bool is_in_range, std::string_view name, T value, std::string_view range) {
  if (!is_in_range) fail(ErrorKind::kInput, "{} is {}, but must be {}", name, value, range);
}

/// The largest, or NaN if any is. Separate lanes let the compiler use vectors.
float largest_of(std::span<const float> numbers) {
  constexpr size_t kLanes = 16;
  std::array<float, kLanes> tops;
  std::array<int, kLanes> nans{};
  tops.fill(-HUGE_VALF);
  const auto take = [&](size_t lane, float x) {
    tops[lane] = x > tops[lane] ? x : tops[lane];
    nans[lane] |= static_cast<int>(std::isnan(x));
  };
  for (; numbers.size() >= kLanes; numbers = numbers.subspan(kLanes)) {
    for (size_t lane = 0; lane < kLanes; ++lane) take(lane, numbers[lane]);
  }
  for (const float x : numbers) take(0, x);
  return std::ranges::max(nans) != 0 ? NAN : std::ranges::max(tops);
}

}  // namespace

Sampler::Sampler(const Sampling& sampling)
    : sampling_(sampling), random_(sampling.seed ? *sampling.seed : std::random_device()()) {
  expect(sampling.temperature >= 0 && std::isfinite(sampling.temperature), "temperature",
         sampling.temperature, "0 or more");
  expect(sampling.top_k >= 0, "top_k", sampling.top_k, "0 or more");
  expect(sampling.top_p > 0 && sampling.top_p <= 1, "top_p", sampling.top_p, "above 0 and at most 1");
  expect(sampling.repetition_penalty > 0 && std::isfinite(sampling.repetition_penalty), "repetition_penalty",
         sampling.repetition_penalty, "above 0");
  expect(sampling.max_tokens.value_or(0) >= 0, "max_tokens", sampling.max_tokens.value_or(0), "0 or more");
}

int32_t Sampler::choose(std::span<float> logits, std::span<const int32_t> earlier) {
  if (sampling_.repetition_penalty != 1) {
    std::vector<bool> is_done(logits.size());
    for (const int32_t token : earlier) {
      if (token >= std::ssize(logits) || is_done[token]) continue;
      is_done[token] = true;
      float& logit = logits[token];
      logit = static_cast<float>(logit < 0 ? logit * sampling_.repetition_penalty
                                           : logit / sampling_.repetition_penalty);
    }
  }
  const float top = largest_of(logits);
  if (!std::isfinite(top))
    fail(ErrorKind::kFailure,
         "the model's logits hold {}; if its cache is float16, its keys or values may be too large for that",
         top);
  return sampling_.temperature == 0 ? static_cast<int32_t>(std::ranges::find(logits, top) - logits.begin())
                                    : draw(logits, top);
}

int32_t Sampler::draw(std::span<const float> logits, float top) {
  // All that lie further below the top have less probability together than a float can show.
  constexpr double kLeastExponent = -32;
  candidates_.clear();
  for (int32_t token = 0; token < std::ssize(logits); ++token) {
    const double exponent = (logits[token] - top) / sampling_.temperature;
    if (exponent > kLeastExponent) candidates_.push_back({std::exp(static_cast<float>(exponent)), token});
  }
  const auto is_likelier = [](const Candidate& a, const Candidate& b) {
    return std::tie(b.weight, a.token) < std::tie(a.weight, b.token);
  };
  if (sampling_.top_k > 0 && sampling_.top_k < std::ssize(candidates_)) {
    std::partial_sort(candidates_.begin(), candidates_.begin() + sampling_.top_k, candidates_.end(),
                      is_likelier);
    candidates_.resize(sampling_.top_k);
  }
  double total = 0;
  for (const Candidate& candidate : candidates_) total += candidate.weight;
  if (sampling_.top_p < 1) {
    // Those below this cannot be among the kept, and need no sorting.
    const double least = (1 - sampling_.top_p) * total / static_cast<double>(candidates_.size() + 1);
    std::erase_if(candidates_, [&](const Candidate& candidate) { return candidate.weight < least; });
    std::ranges::sort(candidates_, is_likelier);
    const double wanted = sampling_.top_p * total;
    total = 0;
    for (size_t kept = 0; kept < candidates_.size() && total < wanted; ++kept)
      total += candidates_[kept].weight;
  }
  // The standard's distributions differ between libraries.
  double left = static_cast<double>(random_() >> 11) * 0x1p-53 * total;
  for (const Candidate& candidate : candidates_) {
    left -= candidate.weight;
    if (left < 0) return candidate.token;
  }
  return candidates_.back().token;
}

}  // namespace rushlight::text

#include "text/sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/throw.h"
#include "host/model.h"
#include "kernels/microkernel_operations.h"

namespace rushlight::text {
namespace {

template <class T>
void expect(bool is_in_range, std::string_view name, T value, std::string_view range) {
  if (!is_in_range) fail(ErrorKind::kInput, "{} is {}, but must be {}", name, value, range);
}

}  // namespace

/// Separate lanes let the compiler use vectors.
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

float log_sum_exp(std::span<const float> logits) {
  static const auto kExpAndSum =
      host::isa_from_environment().microkernels().or_portable().function(kernels::micro::kExpAndSum);
  const float top = largest_of(logits);
  if (!std::isfinite(top)) return top;
  std::array<float, 1024> powers;
  double total = 0;
  for (size_t at = 0; at < logits.size(); at += powers.size())
    total +=
        kExpAndSum(&logits[at], top, powers.data(), std::min<int64_t>(powers.size(), logits.size() - at));
  return top + static_cast<float>(std::log(total));
}

Sampler::Sampler(const Sampling& sampling, const language::Generation* own)
    : own_(own),
      temperature_(sampling.temperature.value_or(own != nullptr ? own->temperature() : 0)),
      top_k_(sampling.top_k.value_or(own != nullptr ? own->top_k() : 0)),
      top_p_(sampling.top_p.value_or(own != nullptr ? own->top_p() : 1)),
      min_p_(sampling.min_p.value_or(own != nullptr ? own->min_p() : 0)),
      penalty_(sampling.repetition_penalty.value_or(own != nullptr ? own->repetition_penalty() : 1)),
      presence_penalty_(sampling.presence_penalty),
      frequency_penalty_(sampling.frequency_penalty),
      max_tokens_(sampling.max_tokens.value_or(own != nullptr && own->max_tokens() != 0 ? own->max_tokens()
                                                                                        : INT64_MAX)),
      random_(sampling.seed ? *sampling.seed : std::random_device()()) {
  expect(temperature_ >= 0 && std::isfinite(temperature_), "temperature", temperature_, "0 or more");
  expect(top_k_ >= 0, "top_k", top_k_, "0 or more");
  expect(top_p_ > 0 && top_p_ <= 1, "top_p", top_p_, "above 0 and at most 1");
  expect(min_p_ >= 0 && min_p_ <= 1, "min_p", min_p_, "from 0 to 1");
  expect(penalty_ > 0 && std::isfinite(penalty_), "repetition_penalty", penalty_, "above 0");
  constexpr double kMostPenalty = 100;
  expect(std::abs(presence_penalty_) <= kMostPenalty, "presence_penalty", presence_penalty_,
         "from -100 to 100");
  expect(std::abs(frequency_penalty_) <= kMostPenalty, "frequency_penalty", frequency_penalty_,
         "from -100 to 100");
  expect(sampling.logprobs.value_or(0) >= 0 && sampling.logprobs.value_or(0) <= 20, "logprobs",
         sampling.logprobs.value_or(0), "from 0 to 20");
  expect(max_tokens_ >= 0, "max_tokens", max_tokens_, "0 or more");
}

int32_t likeliest_of(std::span<const float> logits) {
  const float top = largest_of(logits);
  if (!std::isfinite(top))
    fail(ErrorKind::kFailure, "no token can be chosen: the model's largest logit is {}", top);
  return static_cast<int32_t>(std::ranges::find(logits, top) - logits.begin());
}

Logprob logprob_of(int32_t token, std::span<const float> logits, int64_t top) {
  const float largest = logits[likeliest_of(logits)];
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - largest);
  const auto of = [&](int32_t each) { return static_cast<float>(logits[each] - largest - std::log(total)); };
  std::vector<int32_t> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  const auto end = order.begin() + std::min<int64_t>(top, std::ssize(order));
  std::partial_sort(order.begin(), end, order.end(),
                    [&](int32_t a, int32_t b) { return std::tie(logits[b], a) < std::tie(logits[a], b); });
  Logprob found{token, of(token)};
  for (auto each = order.begin(); each != end; ++each) found.top.emplace_back(*each, of(*each));
  return found;
}

void Sampler::adjust(std::span<float> logits, std::span<const int32_t> earlier) const {
  if (penalty_ != 1) penalize(logits, earlier);
  for (const auto& [token, times] : counts_)
    logits[token] -= static_cast<float>(presence_penalty_ + frequency_penalty_ * static_cast<double>(times));
  if (own_ != nullptr) forbid(logits, earlier);
}

int32_t Sampler::choose(std::span<const float> logits) {
  const int32_t likeliest = likeliest_of(logits);
  return is_greedy() ? likeliest : draw(logits, logits[likeliest]);
}

void Sampler::count(int32_t token) {
  if (presence_penalty_ != 0 || frequency_penalty_ != 0) ++counts_[token];
}

void Sampler::penalize(std::span<float> logits, std::span<const int32_t> earlier) const {
  std::vector<bool> is_done(logits.size());
  for (const int32_t token : earlier) {
    if (token >= std::ssize(logits) || is_done[token]) continue;
    is_done[token] = true;
    float& logit = logits[token];
    logit = static_cast<float>(logit < 0 ? logit * penalty_ : logit / penalty_);
  }
}

void Sampler::forbid(std::span<float> logits, std::span<const int32_t> earlier) const {
  const auto never_complete = [&](std::span<const int32_t> run) {
    if (run.empty() || run.size() - 1 > earlier.size() || run.back() < 0 || run.back() >= std::ssize(logits))
      return;
    if (std::ranges::equal(run.first(run.size() - 1), earlier.last(run.size() - 1)))
      logits[run.back()] = -HUGE_VALF;
  };
  for (const language::Phrase* phrase : *own_->banned())
    never_complete({phrase->tokens()->data(), phrase->tokens()->size()});
  const int64_t size = own_->no_repeat_ngram_size();
  if (size <= 0) return;
  for (int64_t start = 0; start <= std::ssize(earlier) - size; ++start)
    never_complete(earlier.subspan(start, size));
}

int32_t Sampler::draw(std::span<const float> logits, float top) {
  // All that lie further below the top have less probability together than a float can show.
  constexpr double kLeastExponent = -32;
  candidates_.clear();
  for (int32_t token = 0; token < std::ssize(logits); ++token) {
    const double exponent = (logits[token] - top) / temperature_;
    if (exponent > kLeastExponent) candidates_.push_back({std::exp(static_cast<float>(exponent)), token});
  }
  const auto is_likelier = [](const Candidate& a, const Candidate& b) {
    return std::tie(b.weight, a.token) < std::tie(a.weight, b.token);
  };
  if (top_k_ > 0 && top_k_ < std::ssize(candidates_)) {
    std::partial_sort(candidates_.begin(), candidates_.begin() + top_k_, candidates_.end(), is_likelier);
    candidates_.resize(top_k_);
  }
  const auto total_weight = [&] {
    double sum = 0;
    for (const Candidate& candidate : candidates_) sum += candidate.weight;
    return sum;
  };
  double total = total_weight();
  if (top_p_ < 1) {
    // Those below this cannot be among the kept, and need no sorting.
    const double least = (1 - top_p_) * total / static_cast<double>(candidates_.size() + 1);
    std::erase_if(candidates_, [&](const Candidate& candidate) { return candidate.weight < least; });
    std::ranges::sort(candidates_, is_likelier);
    const double wanted = top_p_ * total;
    total = 0;
    size_t kept = 0;
    while (kept < candidates_.size() && total < wanted) total += candidates_[kept++].weight;
    candidates_.resize(kept);
  }
  if (min_p_ > 0) {
    std::erase_if(candidates_, [&](const Candidate& candidate) { return candidate.weight < min_p_; });
    total = total_weight();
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

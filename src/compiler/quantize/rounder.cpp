#include "compiler/quantize/rounder.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

namespace rushlight::compiler {

void Rounder::round(const float* weights, int64_t stride, float inverse_scale) {
  constexpr float kRounder = 0x1.8p23f;
  for (int64_t tap = 0, index = 0; tap < taps_; ++tap) {
    for (int64_t k = 0; k < depth_; ++k, ++index) {
      exact_[index] = std::clamp(weights[tap * stride + k] * inverse_scale, -high_, high_);
      levels_[index] = exact_[index] + kRounder - kRounder;
    }
  }
}

float Rounder::error_of_taps(int64_t k) const {
  float sum = 0;
  for (int64_t index = k; index < taps_ * depth_; index += depth_) sum += error(index);
  return sum;
}

int64_t Rounder::worst_tap(int64_t k, float sign) const {
  int64_t worst = k;
  for (int64_t index = k + depth_; index < taps_ * depth_; index += depth_)
    worst = error(index) * sign > error(worst) * sign ? index : worst;
  return worst;
}

void Rounder::balance() {
  candidates_.clear();
  float total = 0;
  for (int64_t k = 0; k < depth_; ++k) {
    float sum = error_of_taps(k);
    const float sign = std::copysign(1.0f, sum);
    while (sum * sign > 0.5f) {
      levels_[worst_tap(k, sign)] -= sign;
      sum -= sign;
    }
    candidates_.emplace_back(sum, k);
    total += sum;
  }
  // No sum is above a half, so at least twice as many as are turned have the total's sign.
  const float sign = std::copysign(1.0f, total);
  const auto turned = candidates_.begin() + std::lround(total * sign);
  for (auto& [sum, k] : candidates_) sum *= sign;
  std::partial_sort(candidates_.begin(), turned, candidates_.end(), std::greater());
  std::for_each(candidates_.begin(), turned,
                [&](const auto& candidate) { levels_[worst_tap(candidate.second, sign)] -= sign; });
}

double Rounder::signal() const {
  return std::transform_reduce(exact_.begin(), exact_.end(), exact_.begin(), 0.0f);
}

double Rounder::noise() const {
  return std::transform_reduce(exact_.begin(), exact_.end(), levels_.begin(), 0.0f, std::plus(),
                               [](float exact, float level) { return (level - exact) * (level - exact); });
}

}  // namespace rushlight::compiler

#include "compiler/quantize/feedback.h"

#include <cmath>

#include "base/arithmetic.h"
#include "host/thread_pool.h"
#include "steps/octets.h"

namespace rushlight::compiler {
namespace {

using steps::kBlockDepth;

/// Memory and time grow with its square, and longer ones gain little.
constexpr int64_t kLongestSegment = 768;
/// Of the mean channel's power. It keeps errors from being passed on along directions that the samples lack.
constexpr double kDamping = 0.01;
/// A channel is an outlier at this many times the median one.
constexpr float kOutlierRatio = 8;
/// The other weights of its blocks lose up to two bits.
constexpr float kMostSmoothing = 4;
constexpr int64_t kColumns = 32;

/// Up to `kColumns` side by side, so that the loops vectorize.
void round_panel(std::span<const float> columns, std::span<const float> scales, const ErrorFeedback& feedback,
                 bool in_safe_octets, int8_t* out) {
  using Row = std::array<float, kColumns>;
  const int64_t depth = std::ssize(columns) / std::ssize(scales);
  std::vector<Row> targets(depth);
  for (int64_t c = 0; c < std::ssize(scales); ++c) {
    for (int64_t k = 0; k < depth; ++k) targets[k][c] = columns[c * depth + k] / scales[c];
  }
  // For each of an octet's two groups, how much more its weights of each sign may add up to.
  std::array<std::array<Row, 2>, 2> room{};
  for (int64_t k = 0; k < depth; ++k) {
    auto& [above, below] = room[k / 2 % 2];
    if (k % steps::kOctet == 0 || k % steps::kOctet == 2 || !in_safe_octets) {
      above.fill(steps::kSafePairSum);
      below.fill(steps::kSafePairSum);
    }
    Row errors{};
    for (int64_t c = 0; c < std::ssize(scales); ++c) {
      const float level = std::clamp(std::nearbyint(targets[k][c]), -std::min<float>(below[c], INT8_MAX),
                                     std::min<float>(above[c], INT8_MAX));
      (level > 0 ? above : below)[c] -= std::abs(level);
      out[c * depth + k] = static_cast<int8_t>(level);
      errors[c] = level - columns[c * depth + k] / scales[c];
    }
    Row* later = &targets[k];
    for (const float share : feedback.shares(k)) {
      Row& target = *++later;
      for (int64_t c = 0; c < kColumns; ++c) target[c] -= share * errors[c];
    }
  }
}

}  // namespace

int64_t ErrorFeedback::segment_for(int64_t depth) {
  int64_t segment = std::min(depth, kLongestSegment);
  while (depth % segment != 0) segment -= kBlockDepth;
  return segment;
}

ir::List<float> ErrorFeedback::smooth(std::span<float> hessian, int64_t segment) {
  const int64_t depth = std::ssize(hessian) / segment;
  ir::List<float> sizes;
  for (int64_t k = 0; k < depth; ++k) sizes.push_back(std::sqrt(hessian[k * segment + k % segment]));
  if (!std::ranges::all_of(sizes, [](float size) { return std::isfinite(size); })) return {};
  ir::List<float> sorted = sizes;
  std::ranges::sort(sorted);
  const float outlier = kOutlierRatio * sorted[depth / 2];
  if (outlier == 0 || sorted[-1] <= outlier) return {};
  // Inputs and weights share the excess evenly.
  const ir::List<float> factors =
      sizes.map([&](float size) { return std::clamp(std::sqrt(size / outlier), 1.0f, kMostSmoothing); });
  for (int64_t k = 0; k < depth; ++k) {
    for (int64_t j = 0; j < segment; ++j)
      hessian[k * segment + j] /= factors[k] * factors[k - k % segment + j];
  }
  return factors;
}

// The Hessian is factored as U D U^T. Then the layer's error is a sum of squares, each of which the
// rounding of one more weight decides.
ErrorFeedback::ErrorFeedback(std::span<const float> hessian, int64_t segment, double rows)
    : segment_(segment), shares_(hessian.size()), costs_(hessian.size() / segment, 1) {
  for (int64_t first = 0; first < std::ssize(costs_); first += segment) {
    const std::span<const float> own = hessian.subspan(first * segment, segment * segment);
    std::vector<double> rest(own.begin(), own.end());
    double mean = 0;
    for (int64_t i = 0; i < segment; ++i) mean += rest[i * segment + i] / static_cast<double>(segment);
    if (!std::isnormal(mean)) continue;
    // The fewer the samples, the less their correlations are trusted.
    for (int64_t i = 0; i < segment; ++i)
      rest[i * segment + i] +=
          rest[i * segment + i] * static_cast<double>(segment) / rows / 2 + kDamping * mean;
    for (int64_t j = segment - 1; j >= 0; --j) {
      const double* row = &rest[j * segment];
      costs_[first + j] = static_cast<float>(row[j] / mean);
      for (int64_t i = 0; i < j; ++i) {
        const double share = row[i] / row[j];
        shares_[(first + i) * segment + j] = static_cast<float>(share);
        for (int64_t k = 0; k <= i; ++k) rest[i * segment + k] -= share * row[k];
      }
    }
  }
}

std::span<const float> ErrorFeedback::shares(int64_t channel) const {
  return std::span(shares_).subspan(channel * segment_, segment_).subspan(channel % segment_ + 1);
}

ir::List<int8_t> round_with_feedback(std::span<const float> columns, std::span<const float> scales,
                                     const ErrorFeedback& feedback, bool in_safe_octets) {
  const int64_t count = std::ssize(scales);
  const int64_t depth = std::ssize(columns) / count;
  ir::List<int8_t> integers(columns.size());
  host::ThreadPool pool(host::ThreadPool::default_count());
  pool.run(ceil_div(count, kColumns), [&](int64_t task, int /*thread*/) {
    const int64_t first = task * kColumns;
    const int64_t width = std::min(kColumns, count - first);
    round_panel(columns.subspan(first * depth, width * depth), scales.subspan(first, width), feedback,
                in_safe_octets, &integers[first * depth]);
  });
  return integers;
}

}  // namespace rushlight::compiler

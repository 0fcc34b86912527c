#include "compiler/quantize/observer.h"

#include <mutex>
#include <numeric>

#include "host/isa.h"
#include "kernels/microkernel_operations.h"

namespace rushlight::compiler {
namespace {

constexpr int64_t kBins = 2048;
constexpr int64_t kPartsOfBin = 16;
constexpr double kQuantileStep = 1e-5;
constexpr float kAveraging = 0.01f;
constexpr double kAllButWhole = 0.99;

int32_t bin_of(float number, Range range) {
  return static_cast<int32_t>(
      std::min((number - range.least) * kBins / (range.greatest - range.least), float{kBins - 1}));
}

}  // namespace

Range range_of(std::span<const float> numbers, const kernels::Call& call) {
  const host::Isa* isa = nullptr;
  throw_if_failed(host::choose_isa({}, isa));
  const auto find_range = isa->microkernels().function(kernels::micro::kFindRange);
  Range all{numbers[0], numbers[0]};
  std::mutex turn;
  call.for_ranges(std::ssize(numbers), 1, [&](int64_t begin, int64_t end, int) {
    Range part{numbers[0], numbers[0]};
    find_range(&numbers[begin], end - begin, part.least, part.greatest);
    const std::lock_guard lock(turn);
    if (!std::isnan(all.least))
      all = {std::min(part.least, all.least), std::max(part.greatest, all.greatest)};
  });
  return all;
}

void Observer::observe(std::span<const float> numbers, Range range, const kernels::Call& call) {
  average_ = !range_ ? range
                     : Range{average_.least + kAveraging * (range.least - average_.least),
                             average_.greatest + kAveraging * (range.greatest - average_.greatest)};
  widen(range);
  if (is_counting_) count(numbers, call);
}

void Observer::merge(Observer other) {
  if (!other.range_) return;
  if (!range_) {
    *this = std::move(other);
    return;
  }
  // One average over all, as PyTorch takes, would clip the widest.
  average_ = average_.with(other.average_);
  is_counting_ &= other.is_counting_;
  widen(*other.range_);
  other.widen(*range_);
  if (is_counting_) std::ranges::transform(histogram_, other.histogram_, histogram_.begin(), std::plus());
}

/// Each old bin is cut into parts, and each part goes to the new bin that holds its middle.
void Observer::widen(Range other) {
  const Range known = range_.value_or(other);
  const Range wider = *(range_ = known.with(other));
  if (!is_counting_) return;
  histogram_.resize(kBins);
  if (wider.least == known.least && wider.greatest == known.greatest) return;
  const double part_width = (static_cast<double>(known.greatest) - known.least) / (kBins * kPartsOfBin);
  std::vector<float> moved(kBins);
  for (int64_t part = 0; part < kBins * kPartsOfBin; ++part) {
    const auto middle = static_cast<float>(known.least + (static_cast<double>(part) + 0.5) * part_width);
    moved[bin_of(middle, wider)] += histogram_[part / kPartsOfBin] / kPartsOfBin;
  }
  histogram_ = std::move(moved);
}

void Observer::count(std::span<const float> numbers, const kernels::Call& call) {
  const Range range = *range_;
  std::vector<int64_t> totals(kBins);
  std::mutex turn;
  if (range.least == range.greatest) {
    totals[0] = std::ssize(numbers);
    numbers = {};
  }
  call.for_ranges(std::ssize(numbers), 1, [&](int64_t begin, int64_t end, int) {
    // Neighbours often fall into one bin, and separate counts spare them waiting for each other.
    constexpr int64_t kWays = 8;
    std::vector<std::array<uint32_t, kWays>> counts(kBins);
    for (; begin + kWays <= end; begin += kWays) {
      std::array<int32_t, kWays> bins{};
      for (int64_t way = 0; way < kWays; ++way) bins[way] = bin_of(numbers[begin + way], range);
      for (int64_t way = 0; way < kWays; ++way) ++counts[bins[way]][way];
    }
    for (; begin < end; ++begin) ++counts[bin_of(numbers[begin], range)][0];
    const std::lock_guard lock(turn);
    for (int64_t bin = 0; bin < kBins; ++bin)
      totals[bin] = std::accumulate(counts[bin].begin(), counts[bin].end(), totals[bin]);
  });
  for (int64_t bin = 0; bin < kBins; ++bin) histogram_[bin] += static_cast<float>(totals[bin]);
}

Range Observer::choose(const Encoding& encoding) const {
  if (encoding.observer == ObserverKind::kMovingAverage) return average_;
  if (encoding.observer == ObserverKind::kMinMax || !is_counting_ || range_->least == range_->greatest)
    return *range_;
  const Range trimmed = trim_histogram(encoding.bits());
  return encoding.keeps_peaks && trimmed.span() < kAllButWhole * range_->span() ? *range_ : trimmed;
}

/// Moves in from whichever end has more bins for the next small share of the numbers, while that lowers the
/// error.
Range Observer::trim_histogram(int bits) const {
  std::vector<float> up_to;
  up_to.reserve(kBins);
  double total = 0;
  for (const float count : histogram_) up_to.push_back(static_cast<float>(total += count));
  int64_t first = 0;
  int64_t last = kBins - 1;
  double best = HUGE_VAL;
  for (double lower = 0, upper = 1; lower < upper;) {
    int64_t left = first;
    int64_t right = last;
    while (left < last && up_to[left] < static_cast<float>((lower + kQuantileStep) * total)) ++left;
    while (right > first && up_to[right] > static_cast<float>((upper - kQuantileStep) * total)) --right;
    if (left - first > last - right) {
      right = last;
      lower += kQuantileStep;
    } else {
      left = first;
      upper -= kQuantileStep;
    }
    if (left == first && right == last) continue;
    const double error = squared_error(left, right, bits);
    if (error > best) break;
    best = error;
    first = left;
    last = right;
  }
  const float width = (range_->greatest - range_->least) / kBins;
  return {range_->least + width * static_cast<float>(first),
          range_->least + width * static_cast<float>(last + 1)};
}

/// Of mapping evenly filled bins onto equal levels over those from `first` to `last`, with a bin as the unit.
double Observer::squared_error(int64_t first, int64_t last, int bits) const {
  const double levels = std::ldexp(1, bits);
  const double step = static_cast<double>(last - first + 1) / levels;
  const auto integral_up_to = [&](int64_t edge) {
    const auto position = static_cast<double>(edge - first);
    const double level = std::clamp(std::floor(position / step), 0.0, levels - 1);
    const double offset = position - (level + 0.5) * step;
    return level * step * step * step / 12 + offset * offset * offset / 3;
  };
  double error = 0;
  for (int64_t bin = 0; bin < kBins; ++bin)
    error += histogram_[bin] * (integral_up_to(bin + 1) - integral_up_to(bin));
  return error;
}

}  // namespace rushlight::compiler

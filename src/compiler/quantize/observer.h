#pragma once

#include "compiler/quantize/rules.h"
#include "kernels/kernel.h"

namespace rushlight::compiler {

struct Range {
  float least = 0;
  float greatest = 0;

  Range with(Range other) const { return {std::min(least, other.least), std::max(greatest, other.greatest)}; }
  /// What the levels are spread over, which always holds zero.
  double span() const { return static_cast<double>(std::max(greatest, 0.0f)) - std::min(least, 0.0f); }
};

/// The least and greatest of some numbers, of which there is at least one. A NaN wins.
Range range_of(std::span<const float> numbers, const kernels::Call& call);

/// Watches one tensor, and chooses the range to quantize it over as PyTorch's observers do.
class Observer {
 public:
  /// From now on it also keeps what that kind chooses by.
  void expect(ObserverKind kind) { is_counting_ |= kind == ObserverKind::kHistogram; }

  /// `range` is that of the numbers, and finite.
  void observe(std::span<const float> numbers, Range range, const kernels::Call& call);
  /// Takes in what was seen of a tensor that shares the scale.
  void merge(Observer other);

  /// Nothing before the first numbers.
  const std::optional<Range>& extremes() const { return range_; }
  /// It has seen some numbers.
  Range choose(const Encoding& encoding) const;

 private:
  void widen(Range other);
  void count(std::span<const float> numbers, const kernels::Call& call);
  Range trim_histogram(int bits) const;
  double squared_error(int64_t first, int64_t last, int bits) const;

  bool is_counting_ = false;
  std::optional<Range> range_;
  Range average_;
  std::vector<float> histogram_;
};

}  // namespace rushlight::compiler

#pragma once

#include "base/json.h"
#include "rushlight/tensor.h"

namespace rushlight::host {

/// How far some tensors are from those that were wanted, all taken together.
class Deviation {
 public:
  /// Both are contiguous, and of any types. Another count of elements, or a NaN or an infinity that only one
  /// has, is infinitely far.
  void add(const Tensor& got, const Tensor& wanted);

  /// The signal-to-noise ratio. It is infinite if they are equal.
  double decibels() const;
  double cosine() const;
  double equal_share() const { return count_ > 0 ? equal_ / count_ : 1; }
  double largest() const { return largest_; }
  double largest_wanted() const { return largest_wanted_; }

 private:
  double wanted_power_ = 0;
  double got_power_ = 0;
  double product_ = 0;
  double noise_ = 0;
  double largest_ = 0;
  double largest_wanted_ = 0;
  double count_ = 0;
  double equal_ = 0;
};

/// Such as "31.2" or "exact". NaN stands for one that was not measured.
std::string decibels_text(double decibels);
/// The same, with the unit.
std::string decibels_phrase(double decibels);
/// JSON has no infinity, so that is 999, which no rounding could give.
Json decibels_json(double decibels);

}  // namespace rushlight::host

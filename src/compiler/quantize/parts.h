#pragma once

// The accuracy guard's measure: the noise-to-signal ratio against the float model, for each part of a result.
// A small part, such as the scores beside some boxes, would count for nothing in the whole.

#include <cmath>

#include "compiler/quantize/results.h"

namespace rushlight::compiler {

struct Verdict {
  /// Infinite after an overflow or a NaN.
  double error = 0;
  /// Where that is.
  std::string part;

  /// The cosine that so small an error guarantees.
  double cosine() const { return std::sqrt(std::max(1 - error, 0.0)); }
};

/// What the float model gave for one result on some samples, cut into parts.
class Parts {
 public:
  struct Sample {
    std::vector<float> numbers;
    /// For each number, its channel in a `ChannelMap`, and later its part.
    std::vector<int32_t> places;
  };

  Parts(const std::string& name, const ir::List<Producer>& producers, ir::List<Sample> samples);

  /// The power of the error in each part.
  ir::List<double> noise_of(int64_t sample, std::span<const float> numbers) const;
  /// Of the worst part, given the noise of the samples that were run. One sample may have `slack` times the
  /// error that all have together.
  Verdict judge(const std::map<int64_t, ir::List<double>>& noise, double slack) const;

 private:
  struct Sums {
    double count = 0;
    double nonzero = 0;
    double sum = 0;
    double power = 0;

    void add(const Sums& other) {
      *this = {count + other.count, nonzero + other.nonzero, sum + other.sum, power + other.power};
    }
    double mean_power() const { return count > 0 ? power / count : 0; }
    double variance() const {
      return count > 0 ? std::max(mean_power() - sum * sum / count / count, 0.0) : 0;
    }
  };

  struct Part {
    std::string name;
    Sums whole;
    /// The share of its power that is signal.
    double share = 1;
    bool has_natural_scale = false;
    ir::List<Sums> by_sample;
    /// The mean power of a usual sample, which a rare peak does not raise.
    double usual = 0;
  };

  static ir::List<ir::Ints> split_by_range(ir::Ints channels, const ir::List<Sums>& sums);

  ir::List<Sample> samples_;
  ir::List<Part> parts_;
};

}  // namespace rushlight::compiler

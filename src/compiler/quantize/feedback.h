#pragma once

#include <span>

#include "ir/list.h"

namespace rushlight::compiler {

/// GPTQ's error feedback: each weight's rounding error is passed on to the later weights, so that the layer's
/// result changes least on the calibration data. It works within segments of the input channels.
class ErrorFeedback {
 public:
  /// `hessian` has X^T X for each segment of the input X, which has `rows` rows.
  ErrorFeedback(std::span<const float> hessian, int64_t segment, double rows);

  /// SmoothQuant. An outlier channel takes the precision of the others in its block of activations. This
  /// gives what to divide each input by, and to multiply its weights by, and changes `hessian` to suit. It is
  /// empty if there is no outlier.
  static ir::List<float> smooth(std::span<float> hessian, int64_t segment);

  /// How many channels a segment has, for a layer of this depth.
  static int64_t segment_for(int64_t depth);

  /// The share of this channel's error that goes to each later one in its segment.
  std::span<const float> shares(int64_t channel) const;
  /// What an error that remains in each channel costs.
  const float* costs() const { return costs_.data(); }

 private:
  int64_t segment_;
  std::vector<float> shares_;
  std::vector<float> costs_;
};

/// Rounds columns of weights, which lie one after the other and each have a scale, to signed bytes. With
/// `in_safe_octets`, they keep to the limit of `steps::IntegerLayer::kSafeOctets`.
ir::List<int8_t> round_with_feedback(std::span<const float> columns, std::span<const float> scales,
                                     const ErrorFeedback& feedback, bool in_safe_octets);

}  // namespace rushlight::compiler

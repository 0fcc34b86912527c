#pragma once

// Rounds weights to the format of `steps/packing.h`.

#include <span>

#include "ir/list.h"
#include "steps/packing.h"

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

class BlockRounder {
 public:
  struct Powers {
    double signal = 0;
    double noise = 0;
  };

  explicit BlockRounder(int bits);

  /// Empty unless a table is stored.
  ir::Ints table() const { return bits_ == 4 ? levels_ : ir::Ints(); }
  int64_t block_bytes() const { return steps::kBlockScaleBytes + bits_ * steps::kPlaneBytes; }

  /// Rounds up to a panel of columns, whose finite weights lie one column after the other. `feedback` may be
  /// null.
  Powers round_panel(std::span<const float> columns, int64_t depth, const ErrorFeedback* feedback,
                     uint8_t* out) const;

 private:
  using Row = std::array<float, steps::kBlockPanel>;

  int half_step_of(float number) const;
  Row choose_scales(const Row* block, const float* costs) const;
  void put(int code, int64_t k, int64_t column, uint8_t* planes) const;

  int bits_;
  ir::Ints levels_;
  /// The levels that a block's largest weight is tried at.
  std::vector<float> candidates_;
  /// The nearest code, and its level, for each half step from the lowest level on.
  std::vector<uint8_t> codes_;
  std::vector<float> nearest_;
  float lowest_;
  float last_half_step_;
};

}  // namespace rushlight::compiler

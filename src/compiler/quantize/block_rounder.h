#pragma once

// Rounds weights to the format of `steps/packing.h`.

#include <span>

#include "compiler/quantize/feedback.h"
#include "steps/packing.h"

namespace rushlight::compiler {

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

#pragma once

#include <cstdlib>

#include "base/arithmetic.h"
#include "kernels/box.h"
#include "kernels/loop.h"

namespace rushlight::kernels {

/// Cuts tensors of one shape into boxes. Boxes follow the first tensor's memory, and where another lies
/// across that, they are wide enough to use whole cache lines of both.
template <int kMaxOperands>
class BoxLoop {
 public:
  using Offsets = std::array<int64_t, kMaxOperands>;

  BoxLoop() = default;

  /// A box has at most `capacity` elements.
  BoxLoop(std::span<const Tensor* const> operands, int64_t capacity)
      : operands_(static_cast<int>(operands.size())) {
    const BasicLoop<kMaxOperands> loop(operands);
    depth_ = std::max(loop.levels(), kBoxLevels);
    for (int level = 0; level < loop.levels(); ++level) {
      levels_[level].size = loop.size(level);
      for (int i = 0; i < operands_; ++i) levels_[level].strides[i] = loop.stride(i, level);
    }
    const int across = level_across();
    if (across > 1) std::rotate(&levels_[1], &levels_[across], levels_.data() + across + 1);
    const int64_t side = std::min(capacity, 2 * kAlignment / size_of(operands[0]->dtype));
    int64_t room = capacity;
    for (int level = 0; level < kBoxLevels; ++level) {
      Level& each = levels_[level];
      const int64_t most = level == 0 && across > 0 ? capacity / std::min(levels_[1].size, side) : room;
      // Whole vectors, in parts of about one size.
      const int64_t multiple = most >= 2 * kMultiple ? kMultiple : 1;
      const int64_t parts = ceil_div(each.size, most / multiple * multiple);
      each.step = each.size <= most ? each.size : round_up(ceil_div(each.size, parts), multiple);
      room /= each.step;
    }
    // Threads then divide the longer side, as the steps before and after do.
    second_goes_first_ = across > 0 && levels_[1].size < levels_[0].size;
    count_ = std::min<int64_t>(loop.count(), 1);
    for (Level& each : std::span(levels_).first(depth_))
      count_ *= each.parts = ceil_div(each.size, each.step);
  }

  int64_t count() const { return count_; }
  int64_t most_elements() const { return levels_[0].step * levels_[1].step * levels_[2].step; }

  Box box_of(const Tensor& x, int operand, const Offsets& at) const {
    return {x.as<std::byte>() + at[operand] * size_of(x.dtype),
            x.dtype,
            {levels_[0].strides[operand], levels_[1].strides[operand], levels_[2].strides[operand]}};
  }

  /// Calls `body(offsets, sizes)` for the boxes [begin, end).
  template <class Body>
  void for_each(int64_t begin, int64_t end, Body body) const {
    const auto level_at = [&](int turn) { return turn < 2 && second_goes_first_ ? 1 - turn : turn; };
    std::array<int64_t, kMaxRank> part{};
    for (int64_t turn = 0, left = begin; left != 0; ++turn) {
      const int level = level_at(static_cast<int>(turn));
      part[level] = left % levels_[level].parts;
      left /= levels_[level].parts;
    }
    for (; begin < end; ++begin) {
      Offsets at{};
      BoxSizes sizes;
      for (int level = 0; level < depth_; ++level) {
        const Level& each = levels_[level];
        const int64_t start = part[level] * each.step;
        if (level < kBoxLevels) sizes[level] = std::min(each.step, each.size - start);
        if (start == 0) continue;
        for (int i = 0; i < operands_; ++i) at[i] += start * each.strides[i];
      }
      body(at, sizes);
      for (int turn = 0; turn < depth_ && ++part[level_at(turn)] == levels_[level_at(turn)].parts; ++turn)
        part[level_at(turn)] = 0;
    }
  }

 private:
  static constexpr int64_t kMultiple = 16;

  struct Level {
    int64_t size = 1;
    int64_t step = 1;
    int64_t parts = 1;
    Offsets strides{};
  };

  /// The level along which some operand is more nearly contiguous than along the first, or 0.
  int level_across() const {
    for (int i = 1; i < operands_; ++i) {
      int best = 0;
      for (int level = 1; level < depth_; ++level) {
        const int64_t stride = std::abs(levels_[level].strides[i]);
        if (stride != 0 && stride < std::abs(levels_[best].strides[i])) best = level;
      }
      if (best > 0) return best;
    }
    return 0;
  }

  std::array<Level, kMaxRank> levels_;
  int64_t count_ = 0;
  int depth_ = 0;
  int operands_ = 0;
  bool second_goes_first_ = false;
};

}  // namespace rushlight::kernels

#pragma once

#include <algorithm>
#include <initializer_list>

#include "rushlight/tensor.h"

namespace rushlight::kernels {

/// A set of axes, one bit each.
using Axes = uint32_t;
inline constexpr Axes kAllAxes = ~Axes{0};
constexpr Axes axis_bit(int64_t axis) { return Axes{1} << axis; }
constexpr Axes axes_below(int64_t axis) { return axis_bit(axis) - 1; }

/// Walks some axes of a few tensors in step, as few and as long spans as their strides allow.
template <int kMaxOperands>
class BasicLoop {
 public:
  using Offsets = std::array<int64_t, kMaxOperands>;

  enum class Order : uint8_t {
    kMemory,   ///< That of the first operand's memory.
    kLogical,  ///< Row-major.
  };

  BasicLoop() = default;

  /// The sizes are the first operand's. A null operand stays at offset 0.
  explicit BasicLoop(std::span<const Tensor* const> operands, Axes axes = kAllAxes,
                     Order order = Order::kMemory);
  BasicLoop(std::initializer_list<const Tensor*> operands, Axes axes = kAllAxes, Order order = Order::kMemory)
      : BasicLoop(std::span(operands), axes, order) {}

  int64_t count() const { return count_; }

  /// Levels are the merged axes, innermost first. There is always at least one.
  int levels() const { return levels_; }
  int64_t size(int level = 0) const { return sizes_[level]; }
  int64_t stride(int operand, int level = 0) const { return strides_[level][operand]; }

  /// Where each operand's element number `position` lies, in elements.
  Offsets offsets(int64_t position) const;

  /// Calls `body(offsets, length)` for each innermost span among the positions [begin, end).
  template <class Body>
  void for_spans(int64_t begin, int64_t end, Body body) const {
    if (begin >= end) return;
    Offsets at = offsets(begin);
    int64_t column = begin % sizes_[0];
    int64_t row = levels_ > 1 ? begin / sizes_[0] % sizes_[1] : 0;
    while (true) {
      const int64_t length = std::min(sizes_[0] - column, end - begin);
      body(at, length);
      begin += length;
      if (begin == end) return;
      // Stepping along the second level is the common case, and needs no division.
      if (column == 0 && ++row < sizes_[1]) {
        for (int i = 0; i < kMaxOperands; ++i) at[i] += strides_[1][i];
      } else {
        at = offsets(begin);
        column = 0;
        row = begin / sizes_[0] % sizes_[1];
      }
    }
  }

  /// Calls `body(offsets, length, rows)`, where `rows` spans follow each other along the second level.
  template <class Body>
  void for_blocks(int64_t begin, int64_t end, Body body) const {
    while (begin < end) {
      const int64_t length = std::min(sizes_[0] - begin % sizes_[0], end - begin);
      const int64_t rows = length < sizes_[0] || levels_ == 1
                               ? 1
                               : std::min(sizes_[1] - begin / length % sizes_[1], (end - begin) / length);
      body(offsets(begin), length, rows);
      begin += length * rows;
    }
  }

  /// Calls `body(offsets)` for each of the positions [begin, end).
  template <class Body>
  void for_each(int64_t begin, int64_t end, Body body) const {
    for_spans(begin, end, [&](Offsets at, int64_t length) {
      for (int64_t step = 0; step < length; ++step) {
        body(at);
        for (int i = 0; i < kMaxOperands; ++i) at[i] += strides_[0][i];
      }
    });
  }

 private:
  int levels_ = 1;
  int64_t count_ = 1;
  std::array<int64_t, kMaxRank> sizes_{1};
  std::array<Offsets, kMaxRank> strides_{};
};

inline constexpr int kFewOperands = 4;
/// A result, and the most inputs that a step has.
inline constexpr int kManyOperands = 9;
using Loop = BasicLoop<kFewOperands>;
using WideLoop = BasicLoop<kManyOperands>;

}  // namespace rushlight::kernels

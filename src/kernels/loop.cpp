#include "kernels/loop.h"

#include <cstdlib>

namespace rushlight::kernels {

template <int kMaxOperands>
BasicLoop<kMaxOperands>::BasicLoop(std::span<const Tensor* const> operands, Axes axes, Order order) {
  const Tensor& first = **operands.begin();
  std::array<int, kMaxRank> inner_first{};
  int chosen = 0;
  for (int axis = first.rank - 1; axis >= 0; --axis) {
    if ((axes & axis_bit(axis)) == 0 || first.sizes[axis] == 1) continue;
    count_ *= first.sizes[axis];
    int place = chosen++;
    while (order == Order::kMemory && place > 0 &&
           std::abs(first.strides[inner_first[place - 1]]) > std::abs(first.strides[axis])) {
      inner_first[place] = inner_first[place - 1];
      --place;
    }
    inner_first[place] = axis;
  }
  if (count_ == 0) return;

  int level = -1;
  for (int axis : std::span(inner_first).first(chosen)) {
    Offsets strides{};
    bool continues = level >= 0;
    for (int i = 0; const Tensor* operand : operands) {
      strides[i] = operand != nullptr ? operand->strides[axis] : 0;
      continues = continues && strides[i] == strides_[level][i] * sizes_[level];
      ++i;
    }
    if (continues) {
      sizes_[level] *= first.sizes[axis];
    } else {
      sizes_[++level] = first.sizes[axis];
      strides_[level] = strides;
    }
  }
  levels_ = std::max(level + 1, 1);
}

template <int kMaxOperands>
auto BasicLoop<kMaxOperands>::offsets(int64_t position) const -> Offsets {
  Offsets at{};
  for (int level = 0; position != 0; ++level) {
    const int64_t index = position % sizes_[level];
    position /= sizes_[level];
    for (int i = 0; i < kMaxOperands; ++i) at[i] += index * strides_[level][i];
  }
  return at;
}

template class BasicLoop<kFewOperands>;
template class BasicLoop<kManyOperands>;

}  // namespace rushlight::kernels

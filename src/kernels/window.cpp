#include "kernels/window.h"

namespace rushlight::kernels {

Tensor as_volume(const Tensor& x) {
  Tensor volume = x;
  volume.rank = 2 + kSpatialAxes;
  const int missing = volume.rank - x.rank;
  for (int axis = 2; axis < volume.rank; ++axis) {
    volume.sizes[axis] = axis - missing >= 2 ? x.sizes[axis - missing] : 1;
    volume.strides[axis] = axis - missing >= 2 ? x.strides[axis - missing] : 0;
  }
  return volume;
}

Status Window::bind(Binding& binding, const Tensor& x, const Tensor& out, std::span<const int64_t> sizes) {
  const auto stride = binding.get(steps::Windowed::kStride);
  const auto dilation = binding.get(steps::Windowed::kDilation);
  const auto before = binding.get(steps::Windowed::kPadBefore);
  const auto after = binding.get(steps::Windowed::kPadAfter);
  const size_t count = sizes.size();
  RL_EXPECT(1 <= count && count <= kSpatialAxes && x.shape().size() == count + 2 && out.rank == x.rank);
  RL_EXPECT(stride.size() == count && dilation.size() == count && before.size() == count &&
            after.size() == count);
  RL_EXPECT(x.sizes[0] == out.sizes[0] && is_valid_shape(sizes));
  for (size_t i = 0; i < count; ++i) {
    WindowAxis& axis = axes[kSpatialAxes - count + i];
    axis = {x.sizes[2 + i], out.sizes[2 + i], sizes[i], stride[i], dilation[i], before[i], after[i]};
    RL_EXPECT(axis.size >= 1 && axis.stride >= 1 && axis.dilation >= 1 && axis.before >= 0 &&
              axis.after >= 0);
    const Checked reach = Checked(axis.out + 1) * axis.stride + Checked(axis.size) * axis.dilation;
    RL_EXPECT((reach + axis.before + axis.after).within(0, kMaxCount));
  }
  return {};
}

WindowRow Window::row_arguments(const Tensor& x) const {
  const WindowAxis& axis = axes[2];
  return {.weight_stride = x.sizes[1],
          .in_width = axis.in,
          .in_stride = x.strides[4],
          .size = axis.size,
          .stride = axis.stride,
          .dilation = axis.dilation,
          .padding = axis.before,
          .channels = x.sizes[1],
          .out_width = axis.out};
}

}  // namespace rushlight::kernels

#pragma once

// The geometry that convolution and pooling share. Both see every tensor as [N, C, D, H, W].

#include "kernels/kernel.h"
#include "kernels/microkernel_operations.h"

namespace rushlight::kernels {

inline constexpr int kSpatialAxes = 3;

/// A tensor of rank 3 to 5, with the missing spatial axes put in as size 1.
Tensor as_volume(const Tensor& x);

/// Which taps of a window lie inside the input.
struct TapRange {
  int64_t begin;
  int64_t end;
};

struct WindowAxis {
  int64_t in = 1;
  int64_t out = 1;
  int64_t size = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t before = 0;
  int64_t after = 0;

  int64_t extent() const { return (size - 1) * dilation + 1; }
  int64_t position(int64_t output, int64_t tap) const { return output * stride - before + tap * dilation; }

  /// About what share of all taps lies inside the input. It is exact for a window of three.
  double share_inside() const {
    const int64_t reach = std::max(before, after);
    const double lost =
        std::min(static_cast<double>(reach) / static_cast<double>(std::max<int64_t>(out * stride, 1)), 1.0);
    return 1 - lost * (size > 1 ? 2.0 / 3 : 0);
  }

  TapRange taps_inside(int64_t output) const {
    const int64_t start = position(output, 0);
    if (start >= 0 && start + extent() <= in) return {0, size};
    const int64_t end = std::clamp<int64_t>(ceil_div(in - start, dilation), 0, size);
    return {std::clamp<int64_t>(ceil_div(-start, dilation), 0, end), end};
  }
};

/// A line of output pixels along the last axis.
struct OutputRow {
  int64_t batch;
  int64_t z;
  int64_t y;

  int64_t offset_in(const Tensor& volume) const {
    return batch * volume.strides[0] + z * volume.strides[2] + y * volume.strides[3];
  }
};

struct Window {
  std::array<WindowAxis, kSpatialAxes> axes;

  /// Reads the attributes of `steps::Windowed`.
  Status bind(Binding& binding, const Tensor& x, const Tensor& out, std::span<const int64_t> sizes);

  int64_t taps() const { return tap_rows() * axes[2].size; }
  int64_t tap_rows() const { return axes[0].size * axes[1].size; }
  double share_inside() const {
    return axes[0].share_inside() * axes[1].share_inside() * axes[2].share_inside();
  }
  int64_t rows_per_image() const { return axes[0].out * axes[1].out; }

  OutputRow row(int64_t number) const {
    return {number / rows_per_image(), number / axes[1].out % axes[0].out, number % axes[1].out};
  }

  OutputRow next(OutputRow row) const {
    if (row.y + 1 < axes[1].out) return {row.batch, row.z, row.y + 1};
    return row.z + 1 < axes[0].out ? OutputRow{row.batch, row.z + 1, 0} : OutputRow{row.batch + 1, 0, 0};
  }

  /// Whether each output pixel comes from the input pixel at its place, and from no other.
  bool is_pointwise() const {
    return std::ranges::all_of(axes, [](const WindowAxis& axis) {
      return axis.size == 1 && axis.stride == 1 && axis.in == axis.out;
    });
  }

  int64_t number_of(OutputRow row) const { return (row.batch * axes[0].out + row.z) * axes[1].out + row.y; }

  /// Calls `body(tap_row, offset)` for each row of the volume `x` that lies under the windows of `row`.
  template <class Body>
  void for_input_rows(const Tensor& x, OutputRow row, Body body) const {
    const TapRange depths = axes[0].taps_inside(row.z);
    const TapRange heights = axes[1].taps_inside(row.y);
    for (int64_t d = depths.begin; d < depths.end; ++d) {
      for (int64_t h = heights.begin; h < heights.end; ++h) {
        body(d * axes[1].size + h,
             OutputRow{row.batch, axes[0].position(row.z, d), axes[1].position(row.y, h)}.offset_in(x));
      }
    }
  }

  /// The arguments of a microkernel that are the same for every row, but for the epilogue.
  WindowRow row_arguments(const Tensor& x) const;
};

}  // namespace rushlight::kernels

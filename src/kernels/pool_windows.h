#pragma once

#include "kernels/selection.h"
#include "kernels/window.h"

namespace rushlight::kernels {

/// The windows of a pooling step, over one to three spatial axes.
class PoolWindows : steps::Pooling {
 public:
  /// The input positions that one output covers along one axis.
  struct Span {
    int64_t first;
    int64_t count;
    int64_t step;
    int64_t count_with_padding;
  };

  using Box = std::array<Span, kSpatialAxes>;

  Status bind(Binding& binding);
  bool fits_microkernel() const { return fits_microkernel_; }
  int64_t taps() const { return window_.taps(); }

  /// Shares the output rows out among the threads.
  void for_rows(const Call& call, bool has_microkernel,
                FunctionRef<void(OutputRow row, int thread)> body) const;
  /// Runs a pooling microkernel for one output row.
  void pool_row(const Call& call, const Tensor& x, OutputRow row, int thread,
                FunctionOf<micro::kMaxPool> microkernel, int32_t zero_point, const Epilogue& epilogue) const;

  /// Calls `body(column, columns, divisor)` for each run of a row's windows that have one divisor.
  template <class Body>
  void for_divisors(OutputRow row, Body body) const {
    const WindowAxis& width = window_.axes[2];
    for (int64_t column = 0, next = 1; column < width.out; column = next++) {
      const auto is_inside = [&](int64_t at) {
        return !kIsSmallBuild && !adaptive_ && at < width.out && width.position(at, 0) >= 0 &&
               width.position(at, width.size - 1) < width.in;
      };
      while (is_inside(column) && is_inside(next)) ++next;
      body(column, next - column, static_cast<float>(divisor(box(row, column))));
    }
  }

  Box box(OutputRow row, int64_t column) const { return {span(0, row.z), span(1, row.y), span(2, column)}; }
  int64_t divisor(const Box& box) const;

  /// Calls `body(offset, index in the flattened image)` for each position of the box.
  template <class Body>
  static void for_box(const Tensor& x, const Box& box, Body body) {
    for (int64_t i = 0, z = box[0].first; i < box[0].count; ++i, z += box[0].step) {
      for (int64_t j = 0, y = box[1].first; j < box[1].count; ++j, y += box[1].step) {
        for (int64_t k = 0, w = box[2].first; k < box[2].count; ++k, w += box[2].step) {
          body(z * x.strides[2] + y * x.strides[3] + w * x.strides[4], (z * x.sizes[3] + y) * x.sizes[4] + w);
        }
      }
    }
  }

 private:
  Span span(int index, int64_t output) const;

  Window window_;
  bool adaptive_;
  bool count_padding_;
  bool fits_microkernel_ = false;
  int64_t divisor_;
  Scratch rows_;
};

}  // namespace rushlight::kernels

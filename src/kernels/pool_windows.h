#pragma once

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
  /// All of a row's arguments but the epilogue.
  WindowRow row_arguments(const Call& call, const Tensor& x, OutputRow row, int thread) const;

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

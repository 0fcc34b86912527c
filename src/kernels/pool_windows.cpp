#include "kernels/pool_windows.h"

#include <utility>

namespace rushlight::kernels {

Status PoolWindows::bind(Binding& binding) {
  const Tensor& x = binding.input(kX);
  const Tensor& out = binding.output();
  RL_EXPECT(3 <= x.rank && x.rank <= 5 && out.rank == x.rank);
  RL_EXPECT(x.sizes[0] == out.sizes[0] && x.sizes[1] == out.sizes[1]);
  divisor_ = binding.get(kDivisor);
  count_padding_ = binding.get(kCountPadding);
  const auto sizes = binding.get(kSize);
  adaptive_ = sizes.empty();
  if (adaptive_) {
    for (int i = 0; i < kSpatialAxes; ++i) {
      WindowAxis& axis = window_.axes[i] = {as_volume(x).sizes[2 + i], as_volume(out).sizes[2 + i]};
      RL_EXPECT((Checked(axis.in) * axis.out).within(0, kMaxCount));
      if (!kIsSmallBuild)
        axis.size = std::min(axis.in, axis.in / std::max<int64_t>(axis.out, 1) + 2);  // At most.
    }
  } else {
    RL_TRY(window_.bind(binding, x, out, sizes));
  }
  fits_microkernel_ = !(kIsSmallBuild && adaptive_) && has_unit_stride(x, 1) && has_unit_stride(out, 1);
  rows_ = binding.reserve_per_thread(Checked(window_.tap_rows()) * sizeof(void*));
  return {};
}

void PoolWindows::for_rows(const Call& call, bool has_microkernel,
                           FunctionRef<void(OutputRow row, int thread)> body) const {
  const int64_t rows = call.output().sizes[0] * window_.rows_per_image();
  const int64_t cost = (call.input(kX).element_count() + call.output().element_count()) / rows;
  call.for_ranges(rows, has_microkernel ? cost : 8 * cost, [&](int64_t begin, int64_t end, int thread) {
    for (int64_t number = begin; number < end; ++number) body(window_.row(number), thread);
  });
}

void PoolWindows::pool_row(const Call& call, const Tensor& x, OutputRow row, int thread,
                           FunctionOf<micro::kMaxPool> microkernel, int32_t zero_point,
                           const Epilogue& epilogue) const {
  const auto** rows = call.scratch<const void*>(rows_, thread);
  const int64_t element_bytes = size_of(x.dtype);
  WindowRow line = window_.row_arguments(x);
  line.rows = rows;
  line.zero_point = zero_point;
  line.epilogue = epilogue;
  for_box(x, {span(0, row.z), span(1, row.y), Span{0, 1}}, [&](int64_t offset, int64_t) {
    rows[line.row_count++] = x.as<std::byte>() + (row.batch * x.strides[0] + offset) * element_bytes;
  });
  if (kIsSmallBuild || !adaptive_) return microkernel(line);
  // Each window is a row of its own, which starts further in by a padding below zero.
  for (int64_t column = 0, width = std::exchange(line.out_width, 1); column < width; ++column) {
    const Span own = span(2, column);
    line.size = own.count;
    line.padding = -own.first;
    line.epilogue.out = static_cast<std::byte*>(epilogue.out) +
                        column * epilogue.out_stride * (epilogue.rounds_to_bytes ? 1 : sizeof(float));
    microkernel(line);
  }
}

PoolWindows::Span PoolWindows::span(int index, int64_t output) const {
  const WindowAxis& axis = window_.axes[index];
  if (adaptive_) {
    const int64_t first = output * axis.in / axis.out;
    const int64_t count = ceil_div((output + 1) * axis.in, axis.out) - first;
    return {first, count, 1, count};
  }
  const TapRange taps = axis.taps_inside(output);
  // A last window that `ceil_mode` added may reach past the padding, and that part never counts.
  const int64_t with_padding = std::min(axis.size, axis.in + axis.after - axis.position(output, 0));
  return {axis.position(output, taps.begin), taps.end - taps.begin, axis.dilation, with_padding};
}

int64_t PoolWindows::divisor(const Box& box) const {
  if (divisor_ != 0) return divisor_;
  int64_t count = 1;
  for (const Span& span : box)
    count *= count_padding_ ? std::max<int64_t>(span.count_with_padding, 0) : span.count;
  return std::max<int64_t>(count, 1);
}

}  // namespace rushlight::kernels

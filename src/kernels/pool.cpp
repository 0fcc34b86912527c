#include <cmath>

#include "base/dtype.h"
#include "kernels/row_op.h"
#include "kernels/window.h"

namespace rushlight::kernels {
namespace {

/// The input positions that one output covers along one axis.
struct Span {
  int64_t first;
  int64_t count;
  int64_t step;
  int64_t count_with_padding;
};

/// The maximum or mean of each window, over one to three spatial axes.
///
/// The output's size says how many windows there are. Without the attribute `size` the windows are adaptive:
/// they divide the input evenly. A mean divides by `divisor` if given, and else by the number of elements,
/// with the padding if `count_padding`. A maximum may have a second output: its position in the flattened
/// image.
class Pool {
 public:
  Status bind(Binding& binding) {
    const Tensor& x = binding.input(0);
    const Tensor& out = binding.output();
    const std::string_view kind = binding.text("kind");
    is_max_ = kind == "max";
    RL_REQUIRE((is_max_ || kind == "mean") && x.dtype == compute_type(x.dtype), kUnsupported,
               "there is no '{}' pooling for {}", kind, x.dtype);
    RL_EXPECT(x.dtype == out.dtype && 3 <= x.rank && x.rank <= 5 && out.rank == x.rank);
    RL_EXPECT(x.sizes[0] == out.sizes[0] && x.sizes[1] == out.sizes[1]);
    const bool has_indices = binding.outputs.size() > 1;
    RL_EXPECT(!has_indices ||
              (is_max_ && binding.output(1).dtype == DType::kInt64 && same_shape(binding.output(1), out)));
    divisor_ = binding.integer("divisor");
    count_padding_ = binding.integer("count_padding") != 0;

    const auto sizes = binding.integers("size");
    adaptive_ = sizes.empty();
    if (adaptive_) {
      for (int i = 0; i < kSpatialAxes; ++i) {
        WindowAxis& axis = window_.axes[i] = {as_volume(x).sizes[2 + i], as_volume(out).sizes[2 + i]};
        RL_EXPECT((Checked(axis.in) * axis.out).within(0, kMaxCount));
      }
      return {};
    }
    RL_TRY(window_.bind(binding, x, out, sizes));
    if (binding.tuned != nullptr && x.dtype == DType::kFloat32 && !has_indices && has_unit_stride(x, 1) &&
        has_unit_stride(out, 1)) {
      tuned_ = is_max_ ? binding.tuned->max_pool : binding.tuned->sum_pool;
      rows_ = binding.reserve_per_thread(Checked(window_.tap_rows()) * sizeof(float*));
    }
    return {};
  }

  void run(Call& call) const {
    const Tensor x = as_volume(call.input(0));
    const Tensor out = as_volume(call.output());
    const Tensor indices = call.outputs.size() > 1 ? as_volume(call.output(1)) : Tensor();
    const int64_t rows = out.sizes[0] * window_.rows_per_image();
    const int64_t cost = (x.element_count() + out.element_count()) / rows;
    call.for_ranges(rows, tuned_ != nullptr ? cost : 8 * cost, [&](int64_t begin, int64_t end, int thread) {
      for (int64_t number = begin; number < end; ++number) {
        const OutputRow row = window_.row(number);
        if (tuned_ != nullptr) {
          run_tuned(x, out, row, call.scratch<const float*>(rows_, thread));
        } else {
          with_compute_type(x.dtype, [&]<class T>(T) { run_generic<T>(x, out, indices, row); });
        }
      }
    });
  }

 private:
  using Box = std::array<Span, kSpatialAxes>;

  Span span(int index, int64_t output) const {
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

  Box box(OutputRow row, int64_t column) const { return {span(0, row.z), span(1, row.y), span(2, column)}; }

  int64_t divisor(const Box& box) const {
    if (divisor_ != 0) return divisor_;
    int64_t count = 1;
    for (const Span& span : box)
      count *= count_padding_ ? std::max<int64_t>(span.count_with_padding, 0) : span.count;
    return std::max<int64_t>(count, 1);
  }

  void run_tuned(const Tensor& x, const Tensor& out, OutputRow row, const float** rows) const {
    WindowRow line = window_.tuned_row(x, out);
    line.rows = rows;
    line.out = out.as<float>() + row.offset_in(out);
    window_.for_input_rows(x, row,
                           [&](int64_t, int64_t offset) { rows[line.row_count++] = x.as<float>() + offset; });
    tuned_(line);
    for (int64_t column = 0; !is_max_ && column < line.out_width; ++column) {
      const auto count = static_cast<float>(divisor(box(row, column)));
      for (float& sum : std::span(line.out + column * line.out_stride, line.channels)) sum /= count;
    }
  }

  template <class T>
  void run_generic(const Tensor& x, const Tensor& out, const Tensor& indices, OutputRow row) const {
    for (int64_t column = 0; column < out.sizes[4]; ++column) {
      const Box window = box(row, column);
      for (int64_t channel = 0; channel < out.sizes[1]; ++channel) {
        const auto place = [&](const Tensor& t) {
          return row.offset_in(t) + channel * t.strides[1] + column * t.strides[4];
        };
        T sum = 0;
        T best =
            std::is_integral_v<T> ? std::numeric_limits<T>::lowest() : -std::numeric_limits<T>::infinity();
        int64_t best_index = -1;
        for_box(x, window, [&](int64_t offset, int64_t index) {
          const T value = x.as<T>()[row.batch * x.strides[0] + channel * x.strides[1] + offset];
          sum = multiply_add<T>(value, 1, sum);
          if (best_index < 0 || value > best || std::isnan(value)) {
            best = value;
            best_index = index;
          }
        });
        const auto count = static_cast<T>(divisor(window));
        out.as<T>()[place(out)] = is_max_ ? best : count == -1 ? multiply_add<T>(sum, -1, 0) : sum / count;
        if (indices.rank > 0) indices.as<int64_t>()[place(indices)] = best_index;
      }
    }
  }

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

  Window window_;
  bool is_max_;
  bool adaptive_;
  bool count_padding_;
  int64_t divisor_;
  void (*tuned_)(const WindowRow&) = nullptr;
  Scratch rows_;
};

}  // namespace

extern const Kernel kPool = define<Pool>("pool", {1, 1, 2});

}  // namespace rushlight::kernels

#include "base/dtype.h"
#include "kernels/copy.h"
#include "kernels/denormals.h"
#include "kernels/gemm.h"
#include "kernels/loop.h"
#include "kernels/window.h"

namespace rushlight::kernels {
namespace {

// With fewer channels than this, a tap is too short a run to repay its pointers.
constexpr int64_t kFewChannels = 8;

/// A channels-last copy of a convolution's input in scratch memory, optionally with its padding written out.
class StagedInput {
 public:
  /// Changes `window` to describe the copy.
  Status bind(Binding& binding, const Tensor& x, Window& window, bool padded) {
    volume_ = x;
    for (int i = 0; padded && i < kSpatialAxes; ++i) {
      WindowAxis& axis = window.axes[i];
      margin_[i] = axis.before;
      volume_.sizes[2 + i] = axis.in += axis.before + axis.after;
      axis.before = axis.after = 0;
    }
    RL_EXPECT(is_valid_shape(volume_.shape()));
    int64_t stride = 1;
    for (int axis : {1, 4, 3, 2, 0}) {
      volume_.strides[axis] = stride;
      stride *= volume_.sizes[axis];
    }
    place_ = binding.reserve_shared(Checked(stride) * sizeof(float));
    return {};
  }

  Tensor fill(const Call& call, const Tensor& x) const {
    Tensor volume = volume_;
    volume.data = call.scratch<float>(place_);
    if (!same_shape(volume, x)) {
      call.for_ranges(volume.element_count(), 1, [&](int64_t begin, int64_t end, int) {
        std::fill(volume.as<float>() + begin, volume.as<float>() + end, 0.0f);
      });
    }
    Tensor inside = volume;
    inside.sizes = x.sizes;
    for (int i = 0; i < kSpatialAxes; ++i)
      inside.data = inside.as<float>() + margin_[i] * volume.strides[2 + i];
    copy(call, x, inside);
    return volume;
  }

 private:
  Tensor volume_;
  std::array<int64_t, kSpatialAxes> margin_{};
  Scratch place_;
};

/// out = activation(conv(x, weight) + bias + residual), over one to three spatial axes.
///
/// `weight` is [O, C / groups, size...]. With the attribute `panel` it is [groups, panels, size...,
/// C / groups, panel], and a group's output channel o is in panel o / panel.
class Conv {
 public:
  Status bind(Binding& binding) {
    const Tensor& x = binding.input(0);
    const Tensor& weight = binding.input(1);
    const Tensor& out = binding.output();
    RL_REQUIRE(out.dtype == compute_type(out.dtype), kUnsupported, "there is no convolution for {}",
               out.dtype);
    RL_EXPECT(x.dtype == out.dtype && weight.dtype == out.dtype && x.rank >= 3 && weight.rank >= x.rank);
    RL_TRY(window_.bind(binding, x, out, weight.shape().subspan(2, x.rank - 2)));
    for (const WindowAxis& axis : window_.axes) {
      const int64_t slack = axis.in + axis.before + axis.after - axis.extent();
      RL_REQUIRE(slack >= 0, kInput, "an input of shape {} is smaller than the convolution's kernel",
                 x.shape());
      RL_EXPECT(axis.out == slack / axis.stride + 1);
    }
    RL_EXPECT(is_optional_vector(binding.optional(2), out.sizes[1], out.dtype));
    RL_EXPECT(binding.optional(3) == nullptr || same_type(binding.input(3), out));
    RL_TRY(bind_weight(binding));
    return choose_method(binding);
  }

  void run(Call& call) const {
    if (method_ == Method::kGeneric) {
      return with_compute_type(call.output().dtype, [&]<class T>(T) { run_generic<T>(call); });
    }
    const Tensor given = as_volume(call.input(0));
    const Tensor x = staged_ ? staging_.fill(call, given) : given;
    return method_ == Method::kDepthwise ? run_depthwise(call, x) : run_gemm(call, x);
  }

 private:
  enum class Method : uint8_t { kGeneric, kDepthwise, kGemm };

  Status bind_weight(Binding& binding) {
    const Tensor& x = binding.input(0);
    const Tensor& weight = binding.input(1);
    const int64_t outputs = binding.output().sizes[1];
    groups_ = binding.integer("groups", 1);
    RL_EXPECT(groups_ >= 1 && x.sizes[1] % groups_ == 0 && outputs % groups_ == 0);
    depth_ = x.sizes[1] / groups_;
    columns_ = outputs / groups_;
    taps_ = Loop({&weight}, axes_below(x.rank) & ~axes_below(2), Loop::Order::kLogical);

    const int64_t panel = binding.integer("panel");
    if (panel == 0) {
      RL_EXPECT(weight.rank == x.rank && weight.sizes[0] == outputs && weight.sizes[1] == depth_);
      layout_ = {std::max<int64_t>(columns_, 1), 0, weight.strides[0], taps_.stride(0), weight.strides[1]};
      group_stride_ = columns_ * weight.strides[0];
    } else {
      RL_EXPECT(weight.rank == x.rank + 2 && panel > 0 && weight.sizes[x.rank + 1] == panel);
      RL_EXPECT(weight.sizes[0] == groups_ && weight.sizes[1] == ceil_div(columns_, panel));
      RL_EXPECT(weight.sizes[x.rank] == depth_);
      layout_ = {panel, weight.strides[1], weight.strides[x.rank + 1], taps_.stride(0),
                 weight.strides[x.rank]};
      group_stride_ = weight.strides[0];
    }
    return {};
  }

  Status choose_method(Binding& binding) {
    const Tensor x = as_volume(binding.input(0));
    const Tensor* bias = binding.optional(2);
    const Tensor* residual = binding.optional(3);
    const Tensor& out = binding.output();
    const Loop pixels({&out, residual}, ~axis_bit(1), Loop::Order::kLogical);
    const bool tunable = binding.tuned != nullptr && out.dtype == DType::kFloat32 && x.element_count() > 0 &&
                         out.element_count() > 0 && taps_.levels() == 1 && pixels.levels() == 1 &&
                         has_unit_stride(out, 1) && (bias == nullptr || has_unit_stride(*bias, 0)) &&
                         (residual == nullptr || has_unit_stride(*residual, 1));
    if (!tunable) return activation_.bind(binding, out.dtype, false);

    tuned_ = binding.tuned;
    const bool depthwise = depth_ == 1 && columns_ == 1 && group_stride_ == 1 && residual == nullptr &&
                           (window_.taps() == 1 || layout_.tap_stride == groups_);
    // A stem reads each row of its window as one run of pixels, which needs the padding to be there.
    const WindowAxis& width = window_.axes[2];
    const bool stem = groups_ == 1 && depth_ < kFewChannels && width.size > 1 && width.dilation == 1 &&
                      layout_.is_packed(window_.taps(), depth_);
    staged_ = stem || !has_unit_stride(x, 1);
    if (staged_) RL_TRY(staging_.bind(binding, x, window_, stem));

    if (depthwise) {
      method_ = Method::kDepthwise;
      scratch_ = binding.reserve_per_thread(Checked(window_.tap_rows()) * 2 * sizeof(float*));
      return activation_.bind(binding, out.dtype, true);
    }
    method_ = Method::kGemm;
    if (stem) {
      layout_ = {kPanel, layout_.panel_stride, 1, depth_ * width.size * kPanel, kPanel};
      depth_ *= width.size;
      window_.axes[2].size = 1;
    }
    scratch_ = binding.reserve_shared(Checked(depth_) * sizeof(float));
    return gemm_.bind(binding, {groups_, pixels.count(), columns_, window_.taps(), depth_, pixels.stride(0),
                                pixels.stride(1), layout_});
  }

  void run_gemm(const Call& call, const Tensor& x) const {
    auto* zeros = call.scratch<float>(scratch_);
    std::fill_n(zeros, depth_, 0.0f);
    gemm_.run(call, [&](int64_t group, int64_t first, int64_t count, RowTable table) {
      locate_pixels(x, x.as<float>() + group * depth_, zeros, first, count, table);
      const auto in_group = [&](const Tensor* t) {
        return t != nullptr ? t->as<float>() + group * columns_ : nullptr;
      };
      return GemmOperands{call.input(1).as<float>() + group * group_stride_, in_group(call.optional(2)),
                          in_group(call.optional(3)), in_group(&call.output())};
    });
  }

  /// Points each tap of `count` output pixels at its input pixel, or at `zeros` in the padding.
  void locate_pixels(const Tensor& x, const float* data, const float* zeros, int64_t first, int64_t count,
                     RowTable table) const {
    const WindowAxis& width = window_.axes[2];
    for (int64_t done = 0; done < count;) {
      const int64_t column = (first + done) % width.out;
      const int64_t length = std::min(width.out - column, count - done);
      const auto point = [&](int64_t tap_row, const float* line) {
        for (int64_t tap = 0; tap < width.size; ++tap) {
          const float** slots = table.tap(tap_row * width.size + tap) + done;
          for (int64_t i = 0, at = width.position(column, tap); i < length; ++i, at += width.stride) {
            slots[i] = line != nullptr && 0 <= at && at < width.in ? line + at * x.strides[4] : zeros;
          }
        }
      };
      int64_t next = 0;
      window_.for_input_rows(x, window_.row((first + done) / width.out),
                             [&](int64_t tap_row, int64_t offset) {
                               while (next < tap_row) point(next++, nullptr);
                               point(next++, data + offset);
                             });
      while (next < window_.tap_rows()) point(next++, nullptr);
      done += length;
    }
  }

  void run_depthwise(const Call& call, const Tensor& x) const {
    const Tensor out = as_volume(call.output());
    const int64_t cost = std::min(window_.taps(), int64_t{4}) * out.sizes[4] * groups_;
    call.for_ranges(
        out.sizes[0] * window_.rows_per_image(), cost, [&](int64_t begin, int64_t end, int thread) {
          const FlushDenormals flush;
          const auto** rows = call.scratch<const float*>(scratch_, thread);
          const auto** weights = rows + window_.tap_rows();
          WindowRow line = window_.tuned_row(x, out);
          line.rows = rows;
          line.weights = weights;
          line.bias = data_or_null<float>(call.optional(2));
          line.low = activation_.low;
          line.high = activation_.high;
          for (int64_t number = begin; number < end; ++number) {
            const OutputRow row = window_.row(number);
            line.row_count = 0;
            window_.for_input_rows(x, row, [&](int64_t tap_row, int64_t offset) {
              rows[line.row_count] = x.as<float>() + offset;
              weights[line.row_count++] = call.input(1).as<float>() + tap_row * line.size * groups_;
            });
            line.out = out.as<float>() + row.offset_in(out);
            tuned_->depthwise(line);
            activation_.finish(Run(line.out, DType::kFloat32), line.out_width, groups_, line.out_stride);
          }
        });
  }

  template <class T>
  void run_generic(const Call& call) const {
    const Tensor x = as_volume(call.input(0));
    const Tensor out = as_volume(call.output());
    const Tensor* bias = call.optional(2);
    const Tensor residual = call.optional(3) != nullptr ? as_volume(call.input(3)) : Tensor();
    const WindowAxis& width = window_.axes[2];
    const int64_t pixels = out.sizes[0] * window_.rows_per_image() * width.out;
    call.for_ranges(pixels, call.input(1).element_count(), [&](int64_t begin, int64_t end, int) {
      for (int64_t pixel = begin; pixel < end; ++pixel) {
        const OutputRow row = window_.row(pixel / width.out);
        const int64_t column = pixel % width.out;
        T* y = out.as<T>() + row.offset_in(out) + column * out.strides[4];
        for (int64_t o = 0; o < out.sizes[1]; ++o) {
          T sum = window_sum<T>(x, call.input(1).as<T>(), row, column, o);
          if (bias != nullptr) sum = multiply_add<T>(bias->as<T>()[o * bias->strides[0]], 1, sum);
          if (residual.rank > 0) {
            const int64_t at =
                row.offset_in(residual) + o * residual.strides[1] + column * residual.strides[4];
            sum = multiply_add<T>(residual.as<T>()[at], 1, sum);
          }
          y[o * out.strides[1]] = sum;
        }
        activation_.finish(Run(y, out.dtype, out.strides[1]), 1, out.sizes[1], 0);
      }
    });
  }

  template <class T>
  T window_sum(const Tensor& x, const T* weight, OutputRow row, int64_t column, int64_t o) const {
    const WindowAxis& width = window_.axes[2];
    const TapRange taps = width.taps_inside(column);
    const int64_t group = o / columns_;
    const int64_t filter = group * group_stride_ + layout_.column_offset(o % columns_);
    T sum = 0;
    window_.for_input_rows(x, row, [&](int64_t tap_row, int64_t offset) {
      for (int64_t tap = taps.begin; tap < taps.end; ++tap) {
        const int64_t in =
            offset + width.position(column, tap) * x.strides[4] + group * depth_ * x.strides[1];
        const int64_t at = filter + taps_.offsets(tap_row * width.size + tap)[0];
        for (int64_t c = 0; c < depth_; ++c) {
          sum = multiply_add(x.as<T>()[in + c * x.strides[1]], weight[at + c * layout_.depth_stride], sum);
        }
      }
    });
    return sum;
  }

  Window window_;
  int64_t groups_;
  int64_t depth_;    ///< Input channels per group.
  int64_t columns_;  ///< Output channels per group.
  int64_t group_stride_;
  WeightLayout layout_;
  Loop taps_;
  Method method_ = Method::kGeneric;
  const Tuned* tuned_;
  bool staged_;
  StagedInput staging_;
  Scratch scratch_;
  Activation activation_;
  Gemm gemm_;
};

}  // namespace

extern const Kernel kConv = define<Conv>("conv", {2, 4});

}  // namespace rushlight::kernels

#include <cmath>

#include "kernels/integer/levels.h"
#include "kernels/pool_windows.h"
#include "kernels/selection.h"
#include "kernels/strided_span.h"

namespace rushlight::kernels {
namespace {

constexpr int64_t kChunk = 256;
// Float32 sums of this many bytes are exact.
constexpr int64_t kMostTunedTaps = 65536;

/// For each of the `PoolWindows`, the largest integer, or else
/// clamp(round(sum(x - x_zero_point) * (scale / divisor)) + zero_point, low, high).
class IntegerPool {
 public:
  Status bind(Binding& binding) {
    const Tensor& x = binding.input(0);
    const Tensor& out = binding.output();
    const std::string_view kind = binding.text("kind");
    is_max_ = kind == "max";
    RL_REQUIRE(is_max_ || kind == "mean", kUnsupported, "there is no '{}' pooling for quantized tensors",
               kind);
    RL_EXPECT(is_narrow(x.dtype) && is_narrow(out.dtype) && (!is_max_ || x.dtype == out.dtype));
    RL_TRY(windows_.bind(binding));
    if (x.dtype == DType::kUint8 && out.dtype == x.dtype && windows_.can_be_tuned() &&
        windows_.taps() <= kMostTunedTaps && is_selected(kind))
      tuned_ = binding.tuned;
    if (is_max_) return {};
    if (tuned_ != nullptr)
      sums_ = binding.reserve_per_thread(Checked(as_volume(out).sizes[4]) * out.sizes[1] * sizeof(float));
    scale_ = static_cast<float>(binding.real("scale"));
    RL_TRY(bind_level(binding, "x_zero_point", x.dtype, x_zero_point_));
    RL_TRY(bind_level(binding, "zero_point", out.dtype, zero_point_));
    return levels_.bind(binding, out.dtype);
  }

  void run(Call& call) const {
    const Tensor x = as_volume(call.input(0));
    const Tensor out = as_volume(call.output());
    windows_.for_rows(call, tuned_ != nullptr, [&](OutputRow row, int thread) {
      if (tuned_ != nullptr)
        return run_tuned(windows_.tuned_row(call, x, row, thread), out, row,
                         call.scratch<float>(sums_, thread));
      for (int64_t column = 0; column < out.sizes[4]; ++column) {
        for (int64_t channel = 0; channel < out.sizes[1]; channel += kChunk)
          run_generic(x, out, row, column, channel);
      }
    });
  }

 private:
  float factor(const PoolWindows::Box& box) const {
    return scale_ / static_cast<float>(windows_.divisor(box));
  }

  void run_tuned(WindowRow line, const Tensor& out, OutputRow row, float* sums) const {
    uint8_t* results = out.as<uint8_t>() + row.offset_in(out);
    if (is_max_) {
      line.epilogue = {.out = results, .out_stride = out.strides[4]};
      return tuned_->byte_max_pool(line);
    }
    line.zero_point = x_zero_point_;
    line.epilogue = {.out = sums, .out_stride = line.channels, .low = -HUGE_VALF, .high = HUGE_VALF};
    tuned_->byte_sum_pool(line);
    for (int64_t column = 0; column < line.out_width; ++column) {
      tuned_->quantize(sums + column * line.channels, factor(windows_.box(row, column)),
                       levels_.into(results + column * out.strides[4], zero_point_), line.channels);
    }
  }

  void run_generic(const Tensor& x, const Tensor& out, OutputRow row, int64_t column, int64_t channel) const {
    const int64_t count = std::min(kChunk, out.sizes[1] - channel);
    const PoolWindows::Box box = windows_.box(row, column);
    const StridedSpan pixels = StridedSpan(x, x.strides[1]).at(row.batch * x.strides[0]).skip(channel);
    int64_t results[kChunk];
    std::fill_n(results, count, is_max_ ? least_of(x.dtype) : 0);
    PoolWindows::for_box(x, box, [&](int64_t offset, int64_t) {
      int64_t pixel[kChunk];
      copy_span(pixels.at(offset), StridedSpan(pixel, DType::kInt64), count);
      for (int64_t i = 0; i < count; ++i)
        results[i] = is_max_ ? std::max(results[i], pixel[i]) : results[i] + pixel[i] - x_zero_point_;
    });
    for (int64_t i = 0; !is_max_ && i < count; ++i)
      results[i] = levels_.nearest(static_cast<float>(results[i]) * factor(box), zero_point_);
    copy_span(StridedSpan(results, DType::kInt64),
              StridedSpan(out, out.strides[1]).at(row.offset_in(out) + column * out.strides[4]).skip(channel),
              count);
  }

  PoolWindows windows_;
  bool is_max_;
  float scale_;
  int32_t x_zero_point_;
  int32_t zero_point_;
  Levels levels_;
  const Tuned* tuned_ = nullptr;
  Scratch sums_;
};

}  // namespace

extern const Kernel kIntegerPool = define<IntegerPool>("integer_pool", {1});

}  // namespace rushlight::kernels

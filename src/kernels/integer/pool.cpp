#include <cmath>

#include "kernels/integer/levels.h"
#include "kernels/pool_windows.h"
#include "kernels/strided_span.h"

namespace rushlight::kernels {
namespace {

constexpr int64_t kChunk = 256;
// Float32 sums of this many bytes are exact.
constexpr int64_t kMostExactTaps = 65536;

class IntegerPool : public steps::IntegerPool {
 public:
  Status bind(Binding& binding) {
    const Tensor& x = binding.input(kX);
    const Tensor& out = binding.output();
    const std::string_view kind = binding.get(kKind);
    is_max_ = kind == "max";
    RL_REQUIRE(is_max_ || kind == "mean", kUnsupported, "there is no '{}' pooling for quantized tensors",
               kind);
    RL_EXPECT(is_narrow(x.dtype) && is_narrow(out.dtype) && (!is_max_ || x.dtype == out.dtype));
    RL_TRY(windows_.bind(binding));
    if (x.dtype == DType::kUint8 && out.dtype == x.dtype && windows_.fits_microkernel() &&
        windows_.taps() <= kMostExactTaps)
      microkernel_ = binding.microkernels.function(is_max_ ? micro::kMaxPool : micro::kSumPool, {x.dtype});
    if (is_max_) return {};
    quantize_ = binding.microkernels.function(micro::kQuantize);
    if (microkernel_ != nullptr)
      sums_ = binding.reserve_per_thread(Checked(as_volume(out).sizes[4]) * out.sizes[1] * sizeof(float));
    scale_ = static_cast<float>(binding.get(kScale));
    RL_TRY(bind_level(binding, kXZeroPoint, x.dtype, x_zero_point_));
    RL_TRY(bind_level(binding, kZeroPoint, out.dtype, zero_point_));
    return levels_.bind(binding, out.dtype);
  }

  void run(Call& call) const {
    const Tensor x = as_volume(call.input(kX));
    const Tensor out = as_volume(call.output());
    windows_.for_rows(call, microkernel_ != nullptr, [&](OutputRow row, int thread) {
      if (microkernel_ != nullptr) return run_microkernel(call, x, out, row, thread);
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

  void run_microkernel(const Call& call, const Tensor& x, const Tensor& out, OutputRow row,
                       int thread) const {
    uint8_t* results = out.as<uint8_t>() + row.offset_in(out);
    const int64_t stride = out.strides[4];
    const int64_t channels = out.sizes[1];
    auto* sums = call.scratch<float>(sums_, thread);
    const Epilogue epilogue =
        is_max_ ? Epilogue{.out = results, .out_stride = stride, .rounds_to_bytes = true}
                : Epilogue{.out = sums, .out_stride = channels, .low = -HUGE_VALF, .high = HUGE_VALF};
    windows_.pool_row(call, x, row, thread, microkernel_, x_zero_point_, epilogue);
    if (is_max_) return;
    windows_.for_divisors(row, [&](int64_t first, int64_t columns, float divisor) {
      const int64_t together = stride == channels ? columns : 1;
      for (int64_t column = first; column < first + columns; column += together)
        quantize_(sums + column * channels, scale_ / divisor,
                  levels_.into(results + column * stride, zero_point_), together * channels);
    });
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
    if (!is_max_) {
      for (int64_t i = 0; i < count; ++i)
        results[i] = levels_.nearest(static_cast<float>(results[i]) * factor(box), zero_point_);
    }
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
  FunctionOf<micro::kMaxPool> microkernel_ = nullptr;
  FunctionOf<micro::kQuantize> quantize_;
  Scratch sums_;
};

}  // namespace

extern const Kernel kIntegerPool = define<IntegerPool>();

}  // namespace rushlight::kernels

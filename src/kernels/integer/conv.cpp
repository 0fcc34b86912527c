#include "kernels/conv_common.h"
#include "kernels/integer/gemm.h"
#include "kernels/loop.h"
#include "kernels/selection.h"
#include "kernels/winograd.h"

namespace rushlight::kernels {
namespace {

// Float32 sums of this many bytes by signed bytes are exact.
constexpr int64_t kMostDepthwiseTaps = 512;

class IntegerConv : public steps::IntegerConv {
 public:
  Status bind(Binding& binding) {
    const Tensor& out = binding.output();
    const Tensor* residual = binding.optional(kResidual);
    RL_TRY(bind_convolution(binding, window_));
    RL_EXPECT(residual == nullptr || same_type(*residual, out));
    const Tensor x = as_volume(binding.input(kX));
    const int64_t groups = binding.get(kGroups);
    RL_EXPECT(groups >= 1 && x.sizes[1] % groups == 0 && out.sizes[1] % groups == 0);
    const Loop pixels({&out, residual}, ~axis_bit(1), Loop::Order::kLogical);
    RL_EXPECT(pixels.levels() == 1);
    shape_ = {groups,           pixels.count(),  out.sizes[1] / groups, window_.taps(), x.sizes[1] / groups,
              pixels.stride(0), pixels.stride(1)};
    IntegerWeights weights;
    RL_TRY(bind_weight(binding, weights));

    const bool is_plain = !binding.microkernels.rows.empty() && x.dtype == DType::kUint8 &&
                          binding.input(kWeight).dtype == DType::kInt8 &&
                          binding.get(kWeightZeroPoint) == 0 && binding.input(kScale).sizes[0] == 1;
    const bool stem = is_plain && groups == 1 && is_stem(window_, shape_.depth) && weights.is_standard() &&
                      weights.layout.tap_stride == round_up(shape_.depth, kQuad) * kPanel;
    staged_ = stem || !has_unit_stride(x, 1);
    if (stem) shape_.depth = round_up(shape_.depth, kQuad);
    if (staged_) RL_TRY(staging_.bind(binding, x, window_, stem, groups * shape_.depth));
    if (stem) {
      WindowAxis& width = window_.axes[2];
      shape_.depth *= width.size;
      shape_.taps /= width.size;
      weights.layout.tap_stride *= width.size;
      width.size = 1;
    }
    RL_TRY(gemm_.bind(binding, shape_, weights, 1));

    const bool is_depthwise = shape_.depth == 1 && shape_.columns == 1 && group_stride_ == 1 &&
                              (shape_.taps == 1 || weights.layout.tap_stride == groups);
    if (is_plain && is_depthwise && shape_.taps <= kMostDepthwiseTaps && gemm_.results().fits_microkernel()) {
      depthwise_ = binding.microkernels.function(micro::kDepthwise, micro::kBytes);
      rows_ = reserve_depthwise_rows(binding, window_);
    } else {
      padding_ = binding.reserve_shared(Checked(shape_.depth) * size_of(x.dtype));
      // Its sums are carried in 32 bits.
      is_winograd_ = !kIsSmallBuild && is_plain && weights.is_standard() && !weights.nibbles &&
                     shape_.depth % kQuad == 0 && shape_.taps * shape_.depth <= kMostExactDepth &&
                     out.element_count() > 0 && gemm_.results().fits_microkernel() &&
                     winograd_.bind_if_faster(binding, window_, shape_, weights.layout,
                                              gemm_.has_safe_pairs() ? kSafePairSum / 2 : -INT8_MIN);
    }
    return {};
  }

  void run(Call& call) const {
    const int32_t zero_point = gemm_.zero_point();
    const Tensor given = as_volume(call.input(kX));
    const Tensor x = staged_ ? staging_.fill(call, given, static_cast<uint8_t>(zero_point)) : given;
    if (depthwise_ != nullptr) return run_depthwise(call, x);
    const StridedSpan padding(call.scratch<std::byte>(padding_), x.dtype);
    copy_span(StridedSpan(&zero_point, DType::kInt32, 0), padding, shape_.depth);
    if (!kIsSmallBuild && is_winograd_) {
      const LayerResults& results = gemm_.results();
      return winograd_.run(call,
                           {x, padding.data, zero_point, call.input(kWeight).data,
                            results.epilogue(call, {}, 0), results.activation()},
                           [](const GemmTask&) {});
    }
    gemm_.run(call, [&](const GemmTask& task, const IntegerGemm::Rows&) {
      locate_pixels(window_, x, task.batch * shape_.depth, padding.data, task);
      const int64_t channel = task.batch * shape_.columns;
      return LayerOffsets{task.batch * group_stride_, channel, channel, channel};
    });
  }

 private:
  Status bind_weight(Binding& binding, IntegerWeights& weights) {
    const Tensor& weight = binding.input(kWeight);
    const int rank = binding.output().rank;
    const Loop taps({&weight}, axes_below(rank) & ~axes_below(2), Loop::Order::kLogical);
    RL_EXPECT(taps.levels() == 1 && binding.optional(kScale) != nullptr);
    if (const int64_t panel = binding.get(kPanelWidth); panel != 0) {
      RL_EXPECT(weight.rank == rank + 3);
      RL_TRY(weights.bind_packed(binding, panel, shape_.depth));
      RL_EXPECT(weight.sizes[0] == shape_.batches && weight.sizes[1] == ceil_div(shape_.columns, panel));
      weights.layout.panel_stride = weight.strides[1];
      group_stride_ = weight.strides[0];
    } else {
      RL_EXPECT(weight.rank == rank && weight.sizes[0] == binding.output().sizes[1] &&
                weight.sizes[1] == shape_.depth);
      weights.layout = {.panel = std::max<int64_t>(shape_.columns, 1),
                        .column_stride = weight.strides[0],
                        .depth_stride = weight.strides[1]};
      group_stride_ = shape_.columns * weight.strides[0];
    }
    weights.layout.tap_stride = taps.stride(0);
    return {};
  }

  void run_depthwise(const Call& call, const Tensor& x) const {
    for_depthwise_rows(
        call, window_, x, call.input(kWeight).data, rows_, [&](WindowRow& line, OutputRow row) {
          const int64_t pixel = window_.number_of(row) * line.out_width;
          const LayerOffsets at{.residual = pixel * shape_.residual_stride, .out = pixel * shape_.out_stride};
          line.zero_point = gemm_.zero_point();
          line.epilogue = gemm_.results().epilogue(call, at, 0);
          depthwise_(line);
          gemm_.results().finish(call, at, line.out_width, line.channels);
        });
  }

  Window window_;
  GemmShape shape_;
  int64_t group_stride_;
  bool staged_;
  StagedInput staging_;
  IntegerGemm gemm_;
  bool is_winograd_ = false;
  Winograd winograd_;
  FunctionOf<micro::kDepthwise> depthwise_ = nullptr;
  Scratch rows_;
  Scratch padding_;  ///< One pixel.
};

}  // namespace

extern const Kernel kIntegerConv = define<IntegerConv>();

}  // namespace rushlight::kernels

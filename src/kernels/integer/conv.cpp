

#include "kernels/conv_common.h"
#include "kernels/integer/gemm.h"
#include "kernels/loop.h"
#include "kernels/planar_conv.h"
#include "kernels/selection.h"
#include "kernels/winograd.h"

namespace rushlight::kernels {
namespace {

// Float32 sums of this many bytes by signed bytes are exact.
constexpr int64_t kMostDepthwiseTaps = 512;
// Against a product of Winograd's 16-bit integers.
constexpr double kByteProductCost = 0.75;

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
    const bool has_plain_panels =
        !kIsSmallBuild && is_plain && weights.is_standard() && !weights.nibbles && out.element_count() > 0 &&
        shape_.taps * shape_.depth <= kMostExactDepth &&
        (shape_.taps == 1 || weights.layout.tap_stride == round_up(shape_.depth, kQuad) * kPanel);
    bool stem = is_plain && groups == 1 && is_stem(window_, shape_.depth) && weights.is_standard() &&
                weights.layout.tap_stride == round_up(shape_.depth, kQuad) * kPanel;
    // Winograd's method does better, where the CPU has it.
    has_wide_taps_ = has_plain_panels && groups == 1 && !stem && shape_.depth % kQuad == 0 &&
                     WideTaps::suit(window_, x) &&
                     binding.microkernels.function(micro::kWinogradProducts, micro::kBytes) == nullptr;
    is_planar_ = has_plain_panels && is_planar_faster(binding, weights.layout, stem || has_wide_taps_);
    has_wide_taps_ = has_wide_taps_ && !is_planar_;
    stem = stem && !is_planar_;
    const auto is_in_words = [&](int axis) { return x.sizes[axis] == 1 || x.strides[axis] % kQuad == 0; };
    staged_ = stem || !has_unit_stride(x, 1) ||
              (is_planar_ && !(shape_.depth % kQuad == 0 && is_in_words(3) && is_in_words(4)));
    const int64_t depth = stem || is_planar_ ? round_up(shape_.depth, kQuad) : shape_.depth;
    if (staged_) RL_TRY(staging_.bind(binding, x, window_, stem, groups * depth));
    if (stem) {
      WindowAxis& width = window_.axes[2];
      shape_.depth = depth * width.size;
      shape_.taps /= width.size;
      weights.layout.tap_stride *= width.size;
      width.size = 1;
    }
    if (!kIsSmallBuild && has_wide_taps_) {
      shape_ = WideTaps::widened(shape_, window_);
      weights.layout.tap_stride *= window_.axes[2].size;
    }
    RL_TRY(gemm_.bind(binding, shape_, weights, 1));
    if (!kIsSmallBuild && has_wide_taps_) wide_taps_.bind(binding, window_, x, gemm_.most_rows());

    const bool is_depthwise = shape_.depth == 1 && shape_.columns == 1 && group_stride_ == 1 &&
                              (shape_.taps == 1 || weights.layout.tap_stride == groups);
    if (is_plain && is_depthwise && shape_.taps <= kMostDepthwiseTaps && gemm_.results().fits_microkernel()) {
      depthwise_ = binding.microkernels.function(micro::kDepthwise, micro::kBytes);
      rows_ = reserve_depthwise_rows(binding, window_);
    } else if (!kIsSmallBuild && is_planar_) {
      planar_.bind(binding);
    } else {
      padding_ = binding.reserve_shared(Checked(shape_.depth + kQuad) * size_of(x.dtype));
      is_winograd_ = has_plain_panels && shape_.depth % kQuad == 0 && gemm_.results().fits_microkernel() &&
                     winograd_.plan(binding, window_, shape_, weights.layout,
                                    gemm_.has_safe_pairs() ? kSafePairSum / 2 : -INT8_MIN) <
                         kByteProductCost * gemm_cost(shape_, tile_columns(binding));
      if (!kIsSmallBuild && is_winograd_) winograd_.bind(binding);
    }
    return {};
  }

  void run(Call& call) const {
    const int32_t zero_point = gemm_.zero_point();
    const Tensor given = as_volume(call.input(kX));
    const Tensor x = staged_ ? staging_.fill(call, given, static_cast<uint8_t>(zero_point)) : given;
    if (depthwise_ != nullptr) return run_depthwise(call, x);
    const LayerResults& results = gemm_.results();
    const auto finish = [&](const GemmTask& task) {
      results.finish(call, {.out = task.first_row * shape_.out_stride + task.first_column}, task.rows,
                     task.columns);
    };
    const void* weights = call.input(kWeight).data;
    if (!kIsSmallBuild && is_planar_)
      return planar_.run(
          call,
          {x, weights, call.input(kWeightSums).as<int32_t>(), zero_point, results.epilogue(call, {}, 0)},
          finish);
    const StridedSpan padding(call.scratch<std::byte>(padding_), x.dtype);
    copy_span(StridedSpan(&zero_point, DType::kInt32, 0), padding, shape_.depth);
    if (!kIsSmallBuild && is_winograd_)
      return winograd_.run(
          call, {x, padding.data, zero_point, weights, results.epilogue(call, {}, 0)}, [](const GemmTask&) {},
          finish);
    gemm_.run(call, [&](const GemmTask& task, const IntegerGemm::Rows&) {
      if (!kIsSmallBuild && has_wide_taps_) {
        wide_taps_.locate(call, window_, x, padding.data, task);
      } else {
        locate_pixels(window_, x, task.batch * shape_.depth, padding.data, task);
      }
      const int64_t channel = task.batch * shape_.columns;
      return LayerOffsets{task.batch * group_stride_, channel, channel, channel};
    });
  }

 private:
  static int64_t tile_columns(const Binding& binding) {
    return binding.microkernels.find(micro::kIntegerGemm, micro::kBytes).tile.columns;
  }

  bool is_planar_faster(const Binding& binding, const WeightLayout& layout, bool has_wide_taps) {
    const DType dtype = binding.output().dtype;
    if (binding.optional(kWeightSums) == nullptr || binding.input(kX).element_count() == 0 ||
        (dtype != DType::kUint8 && dtype != DType::kFloat32) ||
        (shape_.batches > 1 && shape_.depth % kQuad != 0))
      return false;
    GemmShape words = shape_;
    words.depth = ceil_div(shape_.depth, kQuad);
    const double planar = planar_.plan(binding, window_, words,
                                       {group_stride_, layout.panel_stride, kPanel * kQuad}, micro::kBytes);
    if (has_wide_taps) words = WideTaps::widened(words, window_);
    // Where its sums could saturate, the GEMM has a faster form that the planar one lacks.
    const bool has_faster_gemm =
        binding.microkernels.function(micro::kSafePairGemm, micro::kBytes) != nullptr;
    return planar * (has_faster_gemm ? 1.6 : 1.1) < gemm_cost(words, tile_columns(binding));
  }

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
        call, window_, x, call.input(kWeight).data, rows_, [&](WindowRow& line, OutputRow row, int) {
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
  bool has_wide_taps_;
  WideTaps wide_taps_;
  bool is_planar_;
  PlanarConv planar_;
  FunctionOf<micro::kDepthwise> depthwise_ = nullptr;
  Scratch rows_;
  Scratch padding_;  ///< One pixel.
};

}  // namespace

extern const Kernel kIntegerConv = define<IntegerConv>();

}  // namespace rushlight::kernels

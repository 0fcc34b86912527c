#include "kernels/integer/layer.h"

#include <cmath>

namespace rushlight::kernels {

using Step = steps::IntegerLayer;

constexpr bool kTakesTables = is_selected<steps::LookUp>();

Status IntegerWeights::bind_packed(Binding& binding, int64_t panel, int64_t depth) {
  const Tensor& weight = binding.input(Step::kWeight);
  const int last = weight.rank - 1;
  group = weight.sizes[last];
  nibbles = binding.get(Step::kNibbles);
  RL_EXPECT(panel > 0 && group > 0 && weight.sizes[last - 1] == panel && has_unit_stride(weight, last));
  RL_EXPECT(weight.sizes[last - 2] == ceil_div(depth, nibbles ? 2 * group : group));
  RL_EXPECT(!nibbles || weight.dtype == DType::kUint8);
  layout = {
      .panel = panel, .column_stride = weight.strides[last - 1], .depth_stride = weight.strides[last - 2]};
  if (weight.sizes[last - 2] <= 1) layout.depth_stride = panel * group;
  return {};
}

bool IntegerWeights::is_standard() const {
  return group == kQuad && layout.panel == kPanel && layout.column_stride == kQuad &&
         layout.depth_stride == kPanel * kQuad;
}

Status LayerResults::bind(Binding& binding, int axis, int64_t out_stride, int64_t residual_stride) {
  const Tensor* bias = binding.optional(Step::kBias);
  const Tensor* residual = binding.optional(Step::kResidual);
  const Tensor* scale = binding.optional(Step::kScale);
  const Tensor* sums = binding.optional(Step::kWeightSums);
  const Tensor& out = binding.output();
  RL_EXPECT(scale != nullptr && scale->dtype == DType::kFloat32 && scale->rank == 2 &&
            scale->is_contiguous());
  RL_EXPECT(scale->sizes[0] >= 1 && scale->sizes[1] == out.sizes[axis] && has_unit_stride(out, axis));
  RL_EXPECT(is_optional_vector(bias, out.sizes[axis], DType::kFloat32) &&
            (bias == nullptr || bias->is_contiguous()));
  RL_EXPECT(residual == nullptr || has_unit_stride(*residual, axis));
  RL_EXPECT(sums == nullptr ||
            (sums->dtype == DType::kInt32 && same_shape(*sums, *scale) && sums->is_contiguous()));
  dtype_ = out.dtype;
  blocks_ = scale->sizes[0];
  out_stride_ = out_stride;
  residual_stride_ = residual_stride;
  residual_scale_ = static_cast<float>(binding.get(Step::kResidualScale));
  if (dtype_ == DType::kFloat32) return activation_.bind(binding, dtype_, true);
  RL_EXPECT(is_narrow(dtype_) && blocks_ == 1);
  RL_TRY(levels_.bind(binding, dtype_));
  activation_.low = static_cast<float>(levels_.low);
  activation_.high = static_cast<float>(levels_.high);
  if constexpr (!kTakesTables) return {};
  table_ = binding.get(Step::kTable);
  RL_EXPECT(table_.empty() || (table_.size() == UINT8_MAX + 1 && dtype_ == DType::kUint8));
  if constexpr (!kIsSmallBuild) {
    std::ranges::transform(table_, byte_table_.begin(),
                           [](int64_t entry) { return static_cast<uint8_t>(entry); });
    look_up_ = binding.microkernels.function(micro::kLookUp, {DType::kUint8});
  }
  return {};
}

Epilogue LayerResults::epilogue(const Call& call, const LayerOffsets& at, int64_t block) const {
  const Tensor& scale = call.input(Step::kScale);
  const bool is_last = block + 1 == blocks_;
  Epilogue epilogue{.scale = scale.as<float>() + block * scale.sizes[1] + at.channel,
                    .addend_stride = block == 0 ? residual_stride_ : out_stride_,
                    .addend_scale = block == 0 ? residual_scale_ : 1,
                    .out = StridedSpan(call.output(), 1).at(at.out).data,
                    .out_stride = out_stride_,
                    .rounds_to_bytes = dtype_ != DType::kFloat32,
                    .low = is_last ? activation_.low : -HUGE_VALF,
                    .high = is_last ? activation_.high : HUGE_VALF};
  if (block > 0) {
    epilogue.addend = epilogue.out;
    return epilogue;
  }
  if (const Tensor* bias = call.optional(Step::kBias)) epilogue.bias = bias->as<float>() + at.channel;
  if (const Tensor* residual = call.optional(Step::kResidual))
    epilogue.addend = StridedSpan(*residual, 1).at(at.residual).data;
  return epilogue;
}

void LayerResults::apply(const Epilogue& epilogue, int64_t row, float* sums, int64_t count) const {
  float addend[kMostApplied];
  if (epilogue.addend != nullptr)
    copy_span(StridedSpan(epilogue.addend, dtype_).at(row * epilogue.addend_stride),
              StridedSpan(addend, DType::kFloat32), count);
  for (int64_t i = 0; i < count; ++i) {
    float y = sums[i] * epilogue.scale[i] + (epilogue.bias != nullptr ? epilogue.bias[i] : 0);
    if (epilogue.addend != nullptr) y += addend[i] * epilogue.addend_scale;
    sums[i] = dtype_ == DType::kFloat32 ? std::min(std::max(y, epilogue.low), epilogue.high)
                                        : static_cast<float>(levels_.nearest(y, 0));
  }
  copy_span(StridedSpan(sums, DType::kFloat32),
            StridedSpan(epilogue.out, dtype_).at(row * epilogue.out_stride), count);
}

void LayerResults::finish(const Call& call, const LayerOffsets& at, int64_t rows, int64_t columns) const {
  if (!kTakesTables || table_.empty())
    return activation_.finish(StridedSpan(call.output(), 1).at(at.out), rows, columns, out_stride_);
  const int64_t together = columns == out_stride_ ? rows : 1;
  for (int64_t row = 0; row < rows; row += together) {
    const std::span<uint8_t> bytes(call.output().as<uint8_t>() + at.out + row * out_stride_,
                                   together * columns);
    if (!kIsSmallBuild && look_up_ != nullptr) {
      look_up_(bytes.data(), byte_table_.data(), bytes.data(), std::ssize(bytes));
    } else {
      for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(table_[byte]);
    }
  }
}

}  // namespace rushlight::kernels

#include "kernels/float_weights.h"

#include <cstring>

#include "base/dtype.h"
#include "base/half.h"

namespace rushlight::kernels {
namespace {

using Scaled = steps::WithScaledWeights;

template <class T>
T read(const std::byte* from) {
  T x;
  std::memcpy(&x, from, sizeof x);
  return x;
}

}  // namespace

Status bind_arithmetic(Binding& binding, DType weights, DType& arithmetic) {
  const std::string_view name = binding.get(steps::WithArithmetic::kArithmetic);
  RL_EXPECT(name.empty() || name == "float32" || name == "float16" || name == "bfloat16");
  const bool is_float16 = weights == DType::kFloat16 && (name.empty() || name == "float16");
  arithmetic = is_float16 ? DType::kFloat16 : name == "bfloat16" ? DType::kBfloat16 : DType::kFloat32;
  return {};
}

Status FloatWeights::bind(Binding& binding, int64_t panel, int64_t taps, int64_t depth) {
  const Tensor& weights = binding.input(steps::Layer::kWeight);
  RL_TRY(bind_arithmetic(binding, weights.dtype, arithmetic_));
  if (weights.dtype == binding.output().dtype) return {};
  dtype_ = weights.dtype;
  RL_EXPECT(binding.output().dtype == DType::kFloat32 && (is_half(dtype_) || dtype_ == DType::kInt32));
  RL_EXPECT(panel == this->panel() && weights.is_contiguous() && weights.element_count() > 0 && depth > 0);
  int64_t bits = 0;
  block_depth_ = depth;
  header_lines_ = 0;
  line_depth_ = dtype_ == DType::kFloat16 ? 1 : 2;
  if (dtype_ == DType::kInt32) {
    bits = binding.get(Scaled::kWeightBits);
    block_depth_ = binding.get(Scaled::kWeightBlock);
    RL_EXPECT((bits == 4 || bits == 8) && block_depth_ > 0 && depth % block_depth_ == 0);
    header_lines_ = binding.get(Scaled::kWeightZeroPoints) ? 2 : 1;
    line_depth_ = 32 / bits;
  }
  const int64_t block_lines = header_lines_ + ceil_div(block_depth_, line_depth_);
  const int64_t lines = weights.sizes[weights.rank - 2];
  RL_EXPECT(lines % block_lines == 0 && lines / block_lines == depth / block_depth_ &&
            weights.sizes[weights.rank - 1] * size_of(dtype_) == kLineBytes);
  depth_ = depth;
  length_ = taps * depth;
  block_bytes_ = block_lines * kLineBytes;
  panel_bytes_ = taps * lines * kLineBytes;
  widen_ = binding.microkernels.function(micro::kWiden, micro::floats_by(dtype_, static_cast<uint8_t>(bits)));
  if (depth % line_depth_ == 0)
    widening_gemm_ = binding.microkernels.find(micro::kGemm, micro::floats_by(dtype_));
  return {};
}

const std::byte* FloatWeights::block_of(const void* weights, int64_t column, int64_t index) const {
  const int64_t in_line = dtype_ == DType::kFloat16 ? column % kHalfPanel * 2 : column % kPanel * 4;
  return static_cast<const std::byte*>(weights) + column / panel() * panel_bytes_ +
         index / block_depth_ * block_bytes_ + in_line;
}

const std::byte* FloatWeights::address(const void* weights, int64_t column, int64_t index) const {
  return block_of(weights, column, index) + (header_lines_ + index % block_depth_ / line_depth_) * kLineBytes;
}

Upcoming FloatWeights::upcoming(const void* weights, int64_t column, int64_t columns, int64_t index) const {
  return {address(weights, column, index), ceil_div(columns, panel()), panel_bytes_,
          ceil_div(block_bytes_, block_depth_)};
}

float FloatWeights::at(const void* weights, int64_t column, int64_t index) const {
  const std::byte* word = address(weights, column, index);
  const int64_t place = index % block_depth_ % line_depth_;
  if (dtype_ == DType::kFloat16) return read<Float16>(word).widen();
  if (dtype_ == DType::kBfloat16) return read<Bfloat16>(word + 2 * place).widen();
  const int number = line_depth_ == kQuad
                         ? int{read<int8_t>(word + place)}
                         : (read<uint8_t>(word + place % kQuad) >> place / kQuad * 4 & 15) - kNibbleOffset;
  const std::byte* header = block_of(weights, column, index);
  return (static_cast<float>(number) - (header_lines_ > 1 ? read<float>(header + kLineBytes) : 0)) *
         read<float>(header);
}

void FloatWeights::widen(const void* weights, int64_t column, int64_t first, int64_t count,
                         float* out) const {
  if (kIsSmallBuild) {
    for (int64_t i = 0; i < count * kPanel; ++i)
      out[i] = at(weights, column + i % kPanel, first + i / kPanel);
    return;
  }
  const std::byte* block = block_of(weights, column, first);
  for (int64_t k = first % block_depth_; count > 0; k = 0, block += block_bytes_) {
    const int64_t length = std::min(count, block_depth_ - k);
    const auto* scales = reinterpret_cast<const float*>(block);
    widen_({block + header_lines_ * kLineBytes, k, length, scales,
            header_lines_ > 1 ? scales + kPanel : nullptr, out});
    out += length * kPanel;
    count -= length;
  }
}

}  // namespace rushlight::kernels

#include "runtime/operators.h"

#include "kernels/selection.h"

// clang-format off
#define RL_KERNELS(X) \
  X(kAttention, attention) X(kBinary, binary) X(kBlockMatmul, block_matmul) X(kBlockRows, block_rows) \
  X(kCachedAttention, cached_attention) X(kCacheWrite, cache_write) X(kChooseScale, choose_scale) \
  X(kConv, conv) X(kCopy, copy) X(kCumulate, cumulate) X(kDequantize, dequantize) \
  X(kFusedElementwise, elementwise_run) X(kInvertedResidual, expanded_conv) X(kFft, fft) X(kGather, gather) \
  X(kIntegerBinary, integer_binary) X(kIntegerConv, integer_conv) X(kIntegerMatmul, integer_matmul) \
  X(kIntegerPool, integer_pool) X(kIota, iota) X(kLookUp, look_up) X(kMatmul, matmul) X(kNorm, norm) \
  X(kPool, pool) X(kQuantize, quantize) X(kReduce, reduce) X(kResample, resample) X(kRoiAlign, roi_align) \
  X(kRope, rotary) X(kScatter, scatter) X(kSearch, search) X(kSelect, select) X(kSoftmax, softmax) \
  X(kSort, sort) X(kNms, suppress) X(kUnary, unary) X(kWrapIndex, wrap_index)
// clang-format on
#define RL_DECLARE(kernel, name) extern const Kernel kernel;
#define RL_LIST(kernel, name) kernels::is_selected(#name) ? &kernels::kernel : nullptr,

namespace rushlight::kernels {
RL_KERNELS(RL_DECLARE)
}

namespace rushlight::runtime {

OperatorTable all_operators() {
  static constexpr const kernels::Kernel* kTable[] = {RL_KERNELS(RL_LIST)};
  return kTable;
}

const kernels::Kernel* find_operator(OperatorTable table, std::string_view name) {
  const auto found = std::ranges::find_if(
      table, [&](const kernels::Kernel* kernel) { return kernel != nullptr && kernel->name == name; });
  return found != table.end() ? *found : nullptr;
}

}  // namespace rushlight::runtime

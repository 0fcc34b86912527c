#include "runtime/operators.h"

// clang-format off
#define RL_KERNELS(X) \
  X(kAttention) X(kBinary) X(kChooseScale) X(kConv) X(kCopy) X(kCumulate) X(kDequantize) X(kElementwiseRun) \
  X(kExpandedConv) X(kFft) X(kGather) X(kIntegerBinary) X(kIntegerConv) X(kIntegerMatmul) X(kIntegerPool) \
  X(kIota) X(kLookUp) X(kMatmul) X(kNorm) X(kPool) X(kQuantize) X(kReduce) X(kResample) X(kRoiAlign) \
  X(kScatter) X(kSearch) X(kSelect) X(kSoftmax) X(kSort) X(kSuppress) X(kUnary) X(kWrapIndex)
// clang-format on
#define RL_DECLARE(name) extern const Kernel name;
#define RL_LIST(name) &kernels::name,

namespace rushlight::kernels {
RL_KERNELS(RL_DECLARE)
}

namespace rushlight::runtime {

OperatorTable all_operators() {
  static constexpr const kernels::Kernel* kTable[] = {RL_KERNELS(RL_LIST)};
  return kTable;
}

const kernels::Kernel* find_operator(OperatorTable table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &kernels::Kernel::name);
  return found != table.end() ? *found : nullptr;
}

}  // namespace rushlight::runtime

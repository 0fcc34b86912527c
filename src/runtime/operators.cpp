#include "runtime/operators.h"

#include "kernels/selection.h"

#define RL_DECLARE(Step) extern const Kernel k##Step;
#define RL_LIST(Step) kernels::is_selected<steps::Step>() ? &kernels::k##Step : nullptr,

namespace rushlight::kernels {
RL_STEPS(RL_DECLARE)
}

namespace rushlight::runtime {

OperatorTable all_operators() {
  static constexpr const kernels::Kernel* kTable[] = {RL_STEPS(RL_LIST)};
  return kTable;
}

const kernels::Kernel* find_operator(OperatorTable table, std::string_view name) {
  const auto found = std::ranges::find_if(
      table, [&](const kernels::Kernel* kernel) { return kernel != nullptr && kernel->name == name; });
  return found != table.end() ? *found : nullptr;
}

}  // namespace rushlight::runtime

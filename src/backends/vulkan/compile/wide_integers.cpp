// The GPU holds an int64 in 32 bits, and fails a run that meets a wider one. Where constants foretell that,
// as in a hash or a sentinel, the work stays on the CPU.

#include <unordered_set>

#include "backends/vulkan/compile/lower.h"
#include "compiler/evaluate.h"
#include "ir/ops.h"

namespace rushlight::vulkan {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

/// A larger factor overflows with the number of a token.
constexpr int64_t kLargestFactor = 1 << 15;

bool exceeds(Value constant, int64_t most) {
  const Bytes bytes = compiler::evaluate(unexpanded(constant));
  return std::ranges::any_of(
      std::span(reinterpret_cast<const int64_t*>(bytes.span.data()), bytes.size() / sizeof(int64_t)),
      [most](int64_t each) { return each > most || each < -most - 1; });
}

}  // namespace

void hold_wide_integers(Graph& method) {
  std::unordered_set<const Node*> wide;
  std::unordered_map<std::shared_ptr<const Origin>, std::shared_ptr<Origin>> held;
  for_each_node(method.body, [&](Node& node) {
    const int64_t most = node.is(kBinary) && node.kind() == "mul" ? kLargestFactor : INT32_MAX;
    const auto is_wide = [&](Value x) {
      return x && x.dtype() == DType::kInt64 &&
             (x.node().is_static ? exceeds(x, most) : wide.contains(&x.node()));
    };
    if (node.is_static || !node.origin || !std::ranges::any_of(node.inputs, is_wide)) return;
    wide.insert(&node);
    held[node.origin] = held_on_cpu(*node.origin, "its int64 may not fit the GPU's 32 bits");
  });
  for_each_node(method.body, [&](Node& node) {
    if (held.contains(node.origin)) node.origin = held.at(node.origin);
  });
}

}  // namespace rushlight::vulkan

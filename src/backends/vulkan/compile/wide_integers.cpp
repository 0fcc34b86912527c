// The GPU holds an int64 in 32 bits, and fails a run that meets a wider one. Where constants foretell that,
// as in a hash or a sentinel, the work stays on the CPU.

#include <unordered_set>

#include "backends/vulkan/compile/lower.h"
#include "compiler/evaluate.h"
#include "compiler/partition/partition.h"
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
  compiler::hold_calls(method, [&](const Node& node) {
    const int64_t most = node.is(kBinary) && node.kind() == "mul" ? kLargestFactor : INT32_MAX;
    const auto is_wide = [&](Value x) {
      return x && x.dtype() == DType::kInt64 &&
             (x.node().is_static ? exceeds(x, most) : wide.contains(&x.node()));
    };
    if (node.is_static || !std::ranges::any_of(node.inputs, is_wide)) return "";
    wide.insert(&node);
    return "its int64 may not fit the GPU's 32 bits";
  });
}

}  // namespace rushlight::vulkan

#include "compiler/passes/expansions.h"

#include <unordered_set>

namespace rushlight::compiler {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

constexpr size_t kMostNodes = 128;

Value rebuild(Value x, Value samples, ValueMap<Value>& built) {
  const Node& node = x.node();
  if (unexpanded(x).node().is_static) return expand(reshape(unexpanded(x), {}), samples.shape());
  if (node.is(kDequantize)) return samples;
  if (!built.contains(x)) {
    const Values inputs = node.inputs.map([&](Value input) { return rebuild(input, samples, built); });
    built[x] = emit(*node.primitive, inputs, {x.dtype(), samples.shape()}, node.attributes);
  }
  return built[x];
}

}  // namespace

const Node* sole_source(Value x) {
  const Node* source = nullptr;
  std::unordered_set<const Node*> seen;
  for (Values pending{x}; !pending.empty();) {
    const Value next = pending.back();
    const Node& node = next.node();
    pending.pop_back();
    if (!seen.insert(&node).second) continue;
    if (unexpanded(next).node().is_static) {
      if (unexpanded(next).count() != 1) return nullptr;
    } else if (node.is(kDequantize)) {
      if (!affine_of(node) || (source != nullptr && (source->inputs[0] != node.inputs[0] ||
                                                     affine_of(*source) != affine_of(node))))
        return nullptr;
      source = &node;
    } else if ((node.is(kUnary) || node.is(kBinary) || node.is(kSelect)) && seen.size() < kMostNodes) {
      pending = std::move(pending) + node.inputs;
    } else {
      return nullptr;
    }
  }
  return source;
}

Value tabulate(Value x, Value samples) {
  ValueMap<Value> built;
  return rebuild(x, samples, built);
}

}  // namespace rushlight::compiler

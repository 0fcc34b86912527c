// Gives KV caches the type and the layout that the CPU's steps read.

#include "backends/cpu/rules.h"

namespace rushlight::cpu {
namespace {

/// A cache, and with bytes its scales, before and after a write.
struct Written {
  Values before;
  Values after;
};

Written write_cache(const Node& node, DType dtype) {
  using enum steps::CacheWrite::Input;
  const Value cache = node.inputs[kCache];
  const Size& length = cache.size(1);
  Written written;
  const auto write = [&](std::string_view part, DType type, Value rows, const Size& width, int64_t panel) {
    const Type whole{type, {rows.size(1), ceil_div(length, panel), width, panel}};
    const std::string name = fmt::format("{} as {}", cache.node().get(Source::kName), part);
    written.before.push_back(emit(kState, {}, whole, {{Source::kName, name}}));
    Attributes attributes = node.attributes + Attributes{{steps::CacheWrite::kLength, length}};
    attributes.erase(kHoldsKeys);
    written.after.push_back(emit(kPrimitive<steps::CacheWrite>,
                                 {written.before[-1], rows, node.inputs[kIndex]}, whole, attributes));
  };
  constexpr double kLeastScale = 0x1p-100;
  Value x = node.inputs[kX];
  const Value scales =
      dtype == DType::kUint8 ? maximum(reduce("max", abs(x), {2}, true) / 127, kLeastScale) : Value();
  if (scales) x = x / scales;
  if (node.get(kHoldsKeys)) {
    write("keys", dtype, x, x.size(2), steps::kPanel);
  } else {
    write("values", dtype, x, ceil_div(x.size(2), steps::kPanel) * steps::kPanel, 1);
  }
  if (scales) write("scales", DType::kFloat32, scales, 1, 1);
  return written;
}

}  // namespace

void lower_kv_caches(Graph& graph, DType dtype) {
  using enum steps::CachedAttention::Input;
  ValueMap<Written> writes;
  ValueMap<Value> replacements;
  for (auto position = graph.body.nodes.begin(); position != graph.body.nodes.end(); ++position) {
    Node& node = *position;
    const Cursor cursor(graph, graph.body, position, node.origin);
    if (node.is(kKvWrite)) writes[{node, 0}] = write_cache(node, dtype);
    // An accelerator may have made plain tensors of the caches. Then this is decomposed.
    if (!node.is(kKvAttention) || !writes.contains(node.inputs[kKeys])) continue;
    const Values& keys = writes.at(node.inputs[kKeys]).after;
    const Values& values = writes.at(node.inputs[kValues]).after;
    Values inputs = node.inputs.before(kKeyScales).with(kKeys, keys[0]).with(kValues, values[0]) +
                    keys.from(1) + values.from(1);
    if (node.optional(kBias)) {
      inputs.resize(kBias);
      inputs.push_back(node.inputs[kBias]);
    }
    replacements[{node, 0}] =
        emit(kPrimitive<steps::CachedAttention>, inputs, node.outputs[0], node.attributes);
  }
  if (writes.empty()) return;
  Values& results = graph.body.nodes.back().inputs;
  const Values updates = results.from(graph.output_count);
  results.resize(graph.output_count);
  for (int64_t i = 0; i < updates.size(); i += 2) {
    const auto found = writes.find(updates[i + 1]);
    const Written written = found != writes.end() ? found->second : Written{{updates[i]}, {updates[i + 1]}};
    for (int64_t part = 0; part < written.after.size(); ++part)
      results = results + Values{written.before[part], written.after[part]};
  }
  replace_uses(graph, replacements);
}

}  // namespace rushlight::cpu

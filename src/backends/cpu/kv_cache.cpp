// Gives KV caches the type and the layout that the CPU's steps read.

#include <set>

#include "backends/cpu/rules.h"

namespace rushlight::cpu {
namespace {

/// A cache, and with bytes its scales, before and after a write.
struct Written {
  Values before;
  Values after;
};

/// The state that stands for a cache, and with bytes that for its scales.
Values stored(Value cache, bool holds_keys, DType dtype) {
  const auto state = [&](std::string_view part, DType type, const Size& width, int64_t panel) {
    return emit(kState, {}, {type, {cache.size(0), ceil_div(cache.size(1), panel), width, panel}},
                {{Source::kName, fmt::format("{} as {}", cache.node().get(Source::kName), part)}});
  };
  Values parts{holds_keys
                   ? state("keys", dtype, cache.size(2), steps::kPanel)
                   : state("values", dtype, ceil_div(cache.size(2), steps::kPanel) * steps::kPanel, 1)};
  if (dtype == DType::kUint8) parts.push_back(state("scales", DType::kFloat32, 1, 1));
  return parts;
}

Written write_cache(const Node& node, DType dtype) {
  using enum steps::CacheWrite::Input;
  constexpr double kLeastScale = 0x1p-100;
  Values rows{node.inputs[kX]};
  if (dtype == DType::kUint8) {
    const Value scales = maximum(reduce("max", abs(rows[0]), {2}, true) / 127, kLeastScale);
    rows = {rows[0] / scales, scales};
  }
  Attributes attributes =
      node.attributes + Attributes{{steps::CacheWrite::kLength, node.inputs[kCache].size(1)}};
  attributes.erase(kHoldsKeys);
  Written written{stored(node.inputs[kCache], node.get(kHoldsKeys), dtype)};
  for (const Value state : written.before)
    written.after.push_back(emit(kPrimitive<steps::CacheWrite>,
                                 {state, rows[written.after.size()], node.inputs[kIndex]}, state.type(),
                                 attributes));
  return written;
}

void lower_method(Graph& graph, DType dtype, const std::set<std::string>& caches) {
  using enum steps::CachedAttention::Input;
  ValueMap<Written> writes;
  ValueMap<Value> replacements;
  for (auto position = graph.body.nodes.begin(); position != graph.body.nodes.end(); ++position) {
    Node& node = *position;
    const Cursor cursor(graph, graph.body, position, node.origin);
    if (node.is(kKvWrite)) writes[{node, 0}] = write_cache(node, dtype);
    const auto parts_of = [&](int64_t input) {
      const Value cache = node.inputs[input];
      if (writes.contains(cache)) return writes.at(cache).after;
      return cache.node().is(kState) && caches.contains(cache.node().get(Source::kName))
                 ? stored(cache, input == kKeys, dtype)
                 : Values();
    };
    // An accelerator may have made plain tensors of the caches. Then this is decomposed.
    const Values keys = node.is(kKvAttention) ? parts_of(kKeys) : Values();
    if (keys.empty()) continue;
    const Values values = parts_of(kValues);
    Values inputs = node.inputs.before(kKeyScales).with(kKeys, keys[0]).with(kValues, values[0]) +
                    keys.from(1) + values.from(1);
    if (node.optional(kBias)) {
      inputs.resize(kBias);
      inputs.push_back(node.inputs[kBias]);
    }
    replacements[{node, 0}] =
        emit(kPrimitive<steps::CachedAttention>, inputs, node.outputs[0], node.attributes);
  }
  if (writes.empty() && replacements.empty()) return;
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

}  // namespace

void lower_kv_caches(std::list<Graph>& methods, DType dtype) {
  std::set<std::string> caches;
  for (const Graph& graph : methods) {
    for (const Node& node : graph.body.nodes) {
      if (node.is(kKvWrite)) caches.insert(node.inputs[steps::CacheWrite::kCache].node().get(Source::kName));
    }
  }
  for (Graph& graph : methods) lower_method(graph, dtype, caches);
}

}  // namespace rushlight::cpu

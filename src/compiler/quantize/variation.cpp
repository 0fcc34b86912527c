#include "compiler/quantize/variation.h"

#include "ir/ops.h"

namespace rushlight::compiler {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

constexpr int64_t kVaries = INT64_MAX;

/// For each node that follows from data: the position of a constant input if it follows only from those, or
/// else `kVaries`.
std::unordered_map<const Node*, int64_t> find_sources(const Graph& method, const Ints& varies) {
  std::unordered_map<const Node*, int64_t> sources;
  for_each_node(method.body, [&](const Node& node) {
    int64_t source = node.is(kState) || node.is(kParameter) || !node.blocks.empty() ? kVaries : -1;
    if (node.is(kInput)) source = varies[node.integer("index")] != 0 ? kVaries : node.integer("index");
    for (const Value x : node.inputs) {
      if (x && sources.contains(&x.node())) source = std::max(source, sources.at(&x.node()));
    }
    if (source >= 0) sources.emplace(&node, source);
  });
  return sources;
}

}  // namespace

void Variation::observe(const host::Arrays& inputs) {
  firsts_.resize(inputs.size());
  varies_.resize(inputs.size());
  for (int64_t index = 0; index < firsts_.size(); ++index) {
    const Tensor& x = inputs[index].tensor;
    const std::string_view bytes(x.as<char>(), x.byte_count());
    const size_t width = size_of(x.dtype);
    if (bytes.empty()) continue;
    if (firsts_[index].empty()) firsts_[index] = bytes.substr(0, width);
    if (!bytes.starts_with(firsts_[index]) || !bytes.starts_with(bytes.substr(width))) varies_[index] = 1;
  }
}

std::map<int64_t, std::string> Variation::obstacles(const Graph& method, const Calls& calls,
                                                    const List<Observer>& observers) const {
  const std::unordered_map<const Node*, int64_t> sources = find_sources(method, varies_);
  const auto source_of = [&](int64_t tensor) {
    const auto found = sources.find(&calls.values[tensor].node());
    return found != sources.end() ? found->second : kVaries;
  };
  const auto is_fixed = [&](int64_t tensor) { return source_of(tensor) != kVaries; };
  const auto holds_only = [&](int64_t tensor, float number) {
    const std::optional<Range>& seen = observers[tensor].extremes();
    return seen && seen->least == number && seen->greatest == number;
  };
  const auto reason = [&](int64_t tensor) {
    return fmt::format("input '{}' is one number in all calibration samples",
                       method.input_names[source_of(tensor)]);
  };

  std::map<int64_t, std::string> found;
  // A mask of ones has shown its whole range.
  for (int64_t tensor = 0; tensor < calls.values.size(); ++tensor) {
    if (is_fixed(tensor) && !holds_only(tensor, 1)) found.emplace(tensor, reason(tensor));
  }
  Ints fixed_layers;
  int64_t layers = 0;
  for (const CallGraph::Call& call : calls.outline.calls) {
    if (call.outputs.empty()) continue;
    layers += call.layer != CallGraph::Call::Layer::kNone ? 1 : 0;
    if (call.layer != CallGraph::Call::Layer::kNone && is_fixed(call.outputs[0]))
      fixed_layers.push_back(call.outputs[0]);
    // One of zeros will later hold huge numbers, and so will what it is added to.
    for (const int64_t tensor : call.origin->sharing == Sharing::kAdd ? call.inputs : Ints()) {
      if (is_fixed(tensor) && holds_only(tensor, 0)) found.emplace(call.outputs[0], reason(tensor));
    }
  }
  const bool is_all_fixed = !found.empty() && std::ranges::none_of(sources, [](const auto& each) {
    return each.second == kVaries;
  });
  if (is_all_fixed || 2 * fixed_layers.size() > layers)
    fail(ErrorKind::kInput,
         "{}, which shows nothing of the ranges in method '{}'; calibrate on real inputs, or use a dynamic "
         "format such as da8w8",
         is_all_fixed ? found.begin()->second : reason(fixed_layers[0]), method.name);
  return found;
}

}  // namespace rushlight::compiler

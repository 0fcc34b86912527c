#include "compiler/quantize/job.h"
#include "ir/ops.h"

namespace rushlight::compiler {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

constexpr int64_t kVaries = INT64_MAX;
constexpr int64_t kSizes = -1;
constexpr int64_t kNoSource = -2;
/// A shorter row may be uniform by design.
constexpr int64_t kLongRow = 4;

/// For each node that is not constant: `kSizes` if it follows from sizes alone, the position of a uniform
/// input if it follows from nothing more than those, or else `kVaries`.
std::unordered_map<const Node*, int64_t> find_sources(const Graph& method, const Ints& varies) {
  std::unordered_map<const Node*, int64_t> sources;
  for_each_node(method.body, [&](const Node& node) {
    int64_t source = node.is(kState) || node.is(kParameter) || node.is(kRandom) || !node.blocks.empty()
                         ? kVaries
                         : kNoSource;
    if (node.is(kIota) && !node.is_static) source = kSizes;
    if (node.is(kInput)) source = varies[node.get(Source::kIndex)] != 0 ? kVaries : node.get(Source::kIndex);
    for (const Value x : node.inputs) {
      if (x && sources.contains(&x.node())) source = std::max(source, sources.at(&x.node()));
    }
    if (source != kNoSource) sources.emplace(&node, source);
  });
  return sources;
}

}  // namespace

void Variation::observe(const io::Arrays& inputs) {
  inputs_.resize(inputs.size());
  for (int64_t index = 0; index < inputs_.size(); ++index) {
    Input& seen = inputs_[index];
    const Tensor& x = inputs[index].tensor;
    const std::string_view bytes(x.as<char>(), x.byte_count());
    const size_t width = size_of(x.dtype);
    seen.count += x.element_count();
    if (bytes.empty()) continue;
    const size_t length = x.rank > 0 ? x.sizes[x.rank - 1] : 1;
    const size_t row_bytes = length >= kLongRow ? length * width : bytes.size();
    if (seen.first_element.empty()) seen.first_element = bytes.substr(0, width);
    if (length < kLongRow && !bytes.starts_with(seen.first_element)) seen.varies = true;
    for (size_t start = 0; start < bytes.size() && !seen.varies; start += row_bytes) {
      const std::string_view row = bytes.substr(start, row_bytes);
      if (!row.starts_with(row.substr(width))) seen.varies = true;
    }
  }
}

std::map<int64_t, std::string> Variation::obstacles(const Job& job, const List<Observer>& observers) const {
  // One number has had no chance to vary.
  const std::unordered_map<const Node*, int64_t> sources = find_sources(
      job.graph, inputs_.map([](const Input& seen) -> int64_t { return seen.count == 1 || seen.varies; }));
  const auto source_of = [&](int64_t tensor) {
    const auto found = sources.find(&job.calls.values[tensor].node());
    return found != sources.end() ? found->second : kVaries;
  };
  const auto is_fixed = [&](int64_t tensor) { return source_of(tensor) != kVaries; };
  const auto holds_only = [&](int64_t tensor, float number) {
    const std::optional<Range>& seen = observers[tensor].extremes();
    return seen && seen->least == number && seen->greatest == number;
  };
  const auto reason = [&](int64_t tensor) {
    if (source_of(tensor) == kSizes) return std::string("it follows from a size, which may be larger later");
    return fmt::format("input '{}' has no variation in the calibration samples",
                       job.graph.input_names[source_of(tensor)]);
  };

  std::map<int64_t, std::string> found;
  // A mask of ones has shown its whole range.
  for (int64_t tensor = 0; tensor < job.calls.values.size(); ++tensor) {
    if (is_fixed(tensor) && !holds_only(tensor, 1)) found.emplace(tensor, reason(tensor));
  }
  Ints fixed_layers;
  int64_t layers = 0;
  for (const CallGraph::Call& call : job.calls.outline.calls) {
    if (call.outputs.empty()) continue;
    if (call.is_layer()) ++layers;
    if (call.is_layer() && is_fixed(call.outputs[0]) && source_of(call.outputs[0]) != kSizes)
      fixed_layers.push_back(call.outputs[0]);
    if (call.origin->sharing != Sharing::kAdd) continue;
    // A mask of zeros will later hold huge numbers, and so will what it is added to.
    for (const int64_t tensor : call.inputs) {
      if (is_fixed(tensor) && holds_only(tensor, 0)) found.emplace(call.outputs[0], reason(tensor));
    }
  }
  const auto blamed = std::ranges::find_if(
      found, [&](const auto& each) { return is_fixed(each.first) && source_of(each.first) != kSizes; });
  const bool is_all_fixed = blamed != found.end() && std::ranges::none_of(sources, [](const auto& each) {
                              return each.second == kVaries;
                            });
  if (is_all_fixed || 2 * fixed_layers.size() > layers)
    fail(ErrorKind::kInput,
         "{}, which then show nothing of the ranges in method '{}'; calibrate on real inputs, or use a "
         "dynamic format such as da8w8",
         is_all_fixed ? blamed->second : reason(fixed_layers[0]), job.graph.name);
  return found;
}

}  // namespace rushlight::compiler

#include "compiler/quantize/calls.h"

#include <utility>

#include "compiler/passes/embeddings.h"
#include "compiler/passes/passes.h"
#include "ir/ops.h"

namespace rushlight::compiler {

using namespace ir;  // NOLINT(google-build-using-namespace)
using Layer = CallGraph::Call::Layer;

namespace {

/// Narrower rows would spend much of what they save on their scales.
bool is_wide_embedding(const Node& node) {
  constexpr int64_t kLeastWidth = 16;
  return is_embedding(node) && node.outputs[0].shape[1].constant() >= kLeastWidth;
}

bool multiplies_floats(const Node& node) {
  return !node.is_static &&
         (node.is(kMatmul) || (node.is(kConv) && !is_depthwise(node)) || node.is(kConvTranspose) ||
          node.is(kAttention) || node.is(kRecurrent)) &&
         node.outputs[0].dtype == DType::kFloat32;
}

}  // namespace

bool has_weights(const Node& node) {
  if (node.is_static || !(node.is(kConv) || node.is(kConvTranspose) || node.is(kMatmul))) return false;
  const Value weight = node.inputs[steps::Layer::kWeight];
  return (!node.is(kMatmul) || weight.rank() == 2) && weight.node().is_static &&
         weight.dtype() == DType::kFloat32 && weight.count() != 0;
}

Calls::Calls(Graph& graph) : graph_(graph) {
  List<List<Node*>> groups;
  std::map<std::pair<const Origin*, const Block*>, int64_t> group_of;
  for_each_node(graph.body, [&](Node& node) {
    if (!node.origin) return;
    const auto [entry, is_new] = group_of.try_emplace({node.origin.get(), node.parent}, groups.size());
    if (is_new) groups.emplace_back();
    groups[entry->second].push_back(&node);
  });
  for (const List<Node*>& members : groups) {
    if (!std::ranges::all_of(members, &Node::is_static)) add_call(members);
  }
  for (const auto& [embedding, layer] : find_tied_layers(graph)) {
    if (is_wide_embedding(*embedding) && call_of.contains(layer))
      outline.calls[call_of.at(embedding)].tied_layer = call_of.at(layer);
  }
  const Values& results = graph.body.results();
  for (int64_t i = 0; i < results.size(); ++i) {
    if (is_float(results[i].dtype()) && !graph.is_destination(graph.body.nodes.back(), i))
      outline.tensors[add_tensor(results[i], "output")].is_output = true;
  }
  for (int64_t i = graph.output_count; i < results.size(); i += 2) {
    if (results[i].node().is(kState)) mark_accumulating(results[i].node(), results[i + 1].node());
  }
  for (int64_t tensor = 0; tensor < values.size(); ++tensor) {
    const Node& node = values[tensor].node();
    if (!node.is_static && node.origin) outline.calls[call_of.at(&node)].outputs.push_back(tensor);
  }
}

void Calls::mark_accumulating(const Node& state, const Node& update) {
  std::unordered_map<const Node*, List<const Node*>> readers;
  for (std::vector<const Node*> open{&update}; !open.empty();) {
    const Node* node = open.back();
    open.pop_back();
    if (has_weights(*node)) continue;
    for (const Value input : node->inputs) {
      if (!input) continue;
      if (!readers.contains(&input.node())) open.push_back(&input.node());
      readers[&input.node()].push_back(node);
    }
  }
  for (std::vector<const Node*> open{&state}; !open.empty();) {
    const Node* node = open.back();
    open.pop_back();
    if (const auto call = call_of.find(node); call != call_of.end() && node != &state)
      outline.calls[call->second].accumulates |=
          List<Sharing>{Sharing::kAdd, Sharing::kArithmetic}.contains(node->origin->sharing);
    for (const Node* reader : std::exchange(readers[node], {})) open.push_back(reader);
  }
}

void Calls::add_call(const List<Node*>& members) {
  CallGraph::Call call{members[0]->origin};
  for (const Node* node : members) {
    call_of[node] = nodes.size();
    if (has_weights(*node) && call.origin->sharing == Sharing::kLayer)
      call.layer = node->is(kMatmul) ? Layer::kLinear : Layer::kConvolution;
    call.is_embedding |= is_wide_embedding(*node);
    call.has_experts |= node->is(kExperts);
    call.has_precision |= (is_wide_embedding(*node) || multiplies_floats(*node)) &&
                          std::ranges::none_of(node->inputs.before(2), is_dequantized);
    call.casts_to_integers |= node->is(kConvert) && !node->is_static && is_float(node->inputs[0].dtype()) &&
                              category_of(node->outputs[0].dtype) == Category::kInteger;
    call.clamps_from_zero |=
        node->is(kUnary) && node->kind() == "clamp" && node->get(steps::Unary::kAlpha) == 0;
  }
  const bool takes_constants = call.takes_constants();
  for (const Node* node : members) {
    for (const Value input : node->inputs) {
      if (!input || !is_float(input.dtype())) continue;
      const Node& source = input.node();
      const bool is_internal =
          source.origin == call.origin && (source.is_static || source.parent == node->parent);
      if (is_internal || (source.is_static && !takes_constants)) continue;
      const int64_t tensor = add_tensor(input, call.origin->node + ".constant");
      if (!call.inputs.contains(tensor)) call.inputs.push_back(tensor);
    }
  }
  nodes.push_back(members);
  outline.calls.push_back(std::move(call));
}

int64_t Calls::add_tensor(Value value, const std::string& name_if_constant) {
  const Node& node = value.node();
  const auto [entry, is_new] = positions_.try_emplace({&node, value.index()}, values.size());
  if (!is_new) return entry->second;
  std::string name = node.origin && !node.is_static ? node.origin->node : name_if_constant;
  if (node.is(kInput)) name = graph_.input_names[node.get(Source::kIndex)];
  if (const int64_t earlier = name_counts_[name]++; earlier > 0) name += fmt::format(":{}", earlier);
  values.push_back(value);
  outline.tensors.push_back({.name = name, .shape = text_of(value.shape()), .is_constant = node.is_static});
  if (value.dtype() != DType::kFloat32)
    outline.tensors.back().obstacle =
        fmt::format("'{}' is {}, and only float32 is quantized", name, name_of(value.dtype()));
  return entry->second;
}

std::optional<int64_t> Calls::find(Value value) const {
  const auto found = value ? positions_.find({&value.node(), value.index()}) : positions_.end();
  return found != positions_.end() ? std::optional(found->second) : std::nullopt;
}

}  // namespace rushlight::compiler

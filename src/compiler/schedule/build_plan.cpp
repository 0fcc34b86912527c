// The two things that get scheduled: a method, and the computation of its weights.

#include <unordered_set>

#include "compiler/schedule/bufferizer.h"
#include "ir/ops.h"

namespace rushlight::compiler {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)
using plan::Region;

/// The last step writes straight into the caller's memory where it can.
View place_output(Schedule& schedule, Bufferizer& bufferizer, Value value, int64_t index) {
  View view = bufferizer.operand(value);
  Buffer& buffer = schedule.buffers[view.buffer];
  const bool is_callers = std::ranges::none_of(view.shape, &Size::depends_on_data);
  if (buffer.region == Region::Arena && buffer.bytes == value.type().bytes() && view.offset == 0 &&
      Need{Need::Kind::kDense, all_axes(value)}.is_met_by(view)) {
    if (is_callers) buffer = {Region::Output, buffer.bytes, index};
    return view;
  }
  View output =
      bufferizer.allocate(value.type(), is_callers ? Region::Output : Region::Arena, is_callers ? index : 0);
  bufferizer.copy(view, output);
  return output;
}

View place_source(Schedule& schedule, Bufferizer& bufferizer, const Node& node) {
  if (node.is(kInput)) return schedule.inputs[node.get(Source::kIndex)].view;
  schedule.state.push_back(&node);
  return bufferizer.allocate(node.outputs[0], Region::State, schedule.state.size() - 1);
}

/// The nodes that the weights are computed from, in order.
List<const Node*> ancestors(const Graph& graph, const List<Weight>& weights) {
  List<const Node*> nodes;
  for_each_node(graph.body, [&](const Node& node) { nodes.push_back(&node); });
  std::unordered_set<const Node*> needed;
  for (const Weight& weight : weights) needed.insert(&weight.value.node());
  for (int64_t i = nodes.size() - 1; i >= 0; --i) {
    if (!needed.contains(nodes[i])) continue;
    for (const Value input : nodes[i]->inputs) {
      if (input) needed.insert(&input.node());
    }
  }
  std::erase_if(nodes, [&](const Node* node) { return !needed.contains(node); });
  return nodes;
}

}  // namespace

Schedule schedule_method(const Graph& graph, bool folds_all) {
  Schedule schedule{.symbols = graph.symbols,
                    .structure = graph.structure,
                    .float_calls = graph.float_calls,
                    .cpu_calls = graph.cpu_calls,
                    .partitions = graph.partitions,
                    .outline = graph.outline};
  Facts facts = analyse(graph);
  for (auto& [node, fact] : facts) fact.is_folded |= folds_all && node->is_static;
  Bufferizer bufferizer(schedule, std::move(facts));
  for (int64_t i = 0; i < graph.input_names.size(); ++i) {
    schedule.inputs.push_back(
        {graph.input_names[i], bufferizer.allocate(graph.input_types[i], Region::Input, i)});
  }
  for (const Node& node : graph.body.nodes) {
    if (node.is(kInput) || node.is(kState))
      bufferizer.place(node, {place_source(schedule, bufferizer, node)});
  }
  const Values& results = graph.body.results();
  List<View> destinations;
  for (int64_t i = graph.output_count; i < results.size(); i += 2) {
    destinations.push_back(bufferizer.operand(results[i]));
    bufferizer.allow_updates(destinations.back());
    if (results[i].node().is(kInput)) schedule.inputs[results[i].node().get(Source::kIndex)].mutated = true;
  }

  for (const Node& node : graph.body.nodes) {
    if (node.primitive->role != Role::kSource && !node.is(kYield)) bufferizer.add(node);
  }
  for (int64_t i = 0; i < graph.output_count; ++i)
    schedule.outputs.push_back({output_name(i), place_output(schedule, bufferizer, results[i], i)});
  bufferizer.move(range(0, destinations.size()).map([&](int64_t i) {
    return bufferizer.operand(results[graph.output_count + 2 * i + 1]);
  }),
                  destinations);
  for (const Port& output : schedule.outputs) bufferizer.touch(output.view);
  for (const auto& [index, affine] : graph.input_affines) schedule.inputs[index].affine = affine;
  for (const auto& [index, affine] : graph.output_affines) schedule.outputs[index].affine = affine;
  plan_memory(schedule);
  return schedule;
}

void strip(Schedule& schedule) {
  for (Step& step : schedule.steps) step.origin = nullptr;
  for (ir::Partition& partition : schedule.partitions) {
    partition.calls.clear();
    for (auto* links : {&partition.inputs, &partition.outputs}) {
      for (int64_t i = 0; i < links->size(); ++i) {
        if ((*links)[i].position < 0) (*links)[i].name = fmt::format("value{}", i);
      }
    }
  }
  schedule.float_calls.clear();
  schedule.cpu_calls.clear();
  schedule.outline = {};
  schedule.label_locations.clear();
}

Schedule schedule_weights(const Graph& graph, const List<Weight>& weights, List<const Node*>& sources) {
  Facts facts = analyse(graph);
  for (auto& [node, fact] : facts) {
    fact.is_folded = false;
    // Those concatenations are the method's own, and their sizes may vary.
    fact.concatenation = nullptr;
  }
  std::multimap<const Node*, int64_t> wanted;
  for (int64_t i = 0; i < weights.size(); ++i) wanted.emplace(&weights[i].value.node(), i);

  Schedule schedule{.outputs = List<Port>(weights.size())};
  Bufferizer bufferizer(schedule, std::move(facts));
  for (const Node* node : ancestors(graph, weights)) {
    if (node->is(kConstant)) {
      schedule.inputs.push_back(
          {node->get(Source::kName), bufferizer.allocate(node->outputs[0], Region::Input, sources.size())});
      bufferizer.place(*node, {schedule.inputs.back().view});
      sources.push_back(node);
    } else {
      bufferizer.add(*node);
    }
    // Each weight goes out at once, so that the arena holds only a few at a time.
    for (auto [entry, end] = wanted.equal_range(node); entry != end; ++entry) {
      const Weight& weight = weights[entry->second];
      const View output =
          bufferizer.allocate(weight.value.type(), weight.order, Region::Output, entry->second);
      bufferizer.copy(bufferizer.operand(weight.value), output);
      schedule.outputs[entry->second].view = output;
    }
  }
  plan_memory(schedule);
  return schedule;
}

}  // namespace rushlight::compiler

// The general fusion. Elementwise nodes whose results only each other read become one program of stages. That
// runs as a step of its own, inside a reduction, or in the epilogue of the layer before it.

#include "backends/cpu/stages.h"

namespace rushlight::cpu {
namespace {

struct Group {
  Node* root;
  std::optional<DType> compute;
  Values operands;
  int64_t stages = 0;
  std::string reduction;      ///< The root's kind, if it is one.
  List<const Node*> members;  ///< The last comes first. A reduction is not among them.
};

bool is_broadcast(Value x) { return x.node().is(kExpand); }

std::optional<Group> start_reduction(Node& node) {
  if (node.is_static || !(node.is(kReduce) || node.is(kSort))) return std::nullopt;
  const Value x = node.inputs[0];
  const Size outputs = product(node.outputs[0].shape);
  if (is_complex(x) || std::ranges::any_of(x.shape(), [](const Size& size) { return size.low() == 0; }))
    return std::nullopt;
  Group group{.root = &node, .compute = compute_type(x.dtype()), .operands = {x}};
  if (node.is(kReduce)) {
    // A count of truths is exact in any type, up to this size.
    constexpr int64_t kExactCount = 1 << 24;
    if (x.dtype() == DType::kBool && node.kind() != "mean" &&
        floor_div(x.count(), max(outputs, 1)).high() <= kExactCount)
      group.compute.reset();
    group.reduction = node.kind();
    return group;
  }
  const bool descending = node.get(steps::Sort::kDescending);
  if (node.outputs[0].shape[-1] != 1 || node.get(steps::Sort::kMethod) != "stable" ||
      !(descending || node.get(steps::Sort::kNanFirst)))
    return std::nullopt;
  group.reduction = descending ? "argmax" : "argmin";
  return group;
}

bool try_to_join(Group& group, const Node& node, const StageForm& form) {
  if (!form.is_exact || (form.compute && group.compute && form.compute != group.compute)) return false;
  Values operands = group.operands.filter([&](Value x) { return &x.node() != &node; });
  for (const Value x : form.operands) {
    if (!operands.contains(x)) operands.push_back(x);
  }
  if (operands.size() > int64_t{steps::kMostInputs} ||
      group.stages + form.stages > steps::WithStages::kMostStages)
    return false;
  group.operands = operands;
  group.stages += form.stages;
  group.members.push_back(&node);
  if (form.compute) group.compute = form.compute;
  return true;
}

class Fuser {
 public:
  Fuser(Graph& graph, const Epilogues& epilogues) : graph_(graph), epilogues_(epilogues) {}

  void run() {
    find_groups(graph_.body);
    build(graph_.body);
    replace_uses(graph_, replacements_);
  }

 private:
  /// From the last node back, so that all the readers of a node are known when its turn comes.
  void find_groups(Block& block) {
    for (auto next = block.nodes.rbegin(); next != block.nodes.rend(); ++next) {
      Node& node = *next;
      for (Block& inner : node.blocks) find_groups(inner);
      Group* group = group_for(node);
      for (const Value input : node.inputs) {
        if (!input) continue;
        const auto entry = readers_.try_emplace(&input.node(), group).first;
        if (entry->second != group || input.node().parent != &block) entry->second = nullptr;
      }
    }
  }

  Group* group_for(Node& node) {
    std::optional<Group> started = start_reduction(node);
    if (const std::optional<StageForm> form = stage_form(node)) {
      Group* reader = sole_reader(node);
      if (reader != nullptr && try_to_join(*reader, node, *form)) return reader;
      Values operands;
      for (const Value x : form->operands) {
        if (!operands.contains(x)) operands.push_back(x);
      }
      started = Group{&node, form->compute, operands, form->stages, "", {&node}};
    }
    return started ? &(groups_[&node] = *std::move(started)) : nullptr;
  }

  Group* sole_reader(const Node& node) const {
    const auto found = readers_.find(&node);
    return found != readers_.end() ? found->second : nullptr;
  }

  void build(Block& block) {
    for (auto position = block.nodes.begin(); position != block.nodes.end(); ++position) {
      for (Block& inner : position->blocks) build(inner);
      const auto found = groups_.find(&*position);
      if (found == groups_.end()) continue;
      const Cursor cursor(graph_, block, position, position->origin);
      if (const Value fused = build(found->second)) replacements_[Value(*position, 0)] = fused;
    }
  }

  Value build(const Group& group) const {
    const Type& type = group.root->outputs[0];
    if (group.reduction.empty()) {
      for (const Value x : group.operands) {
        if (takes_epilogue(x, group)) return into_layer(x, group);
      }
      return group.members.size() > 1 ? into_step(kPrimitive<steps::FusedElementwise>, group, type, {})
                                      : Value();
    }
    if (group.members.empty() && group.root->is(kReduce)) return {};
    // Threads share out only the outputs of a fused reduction. With few, it pays only to spare a broadcast.
    constexpr int64_t kFewOutputs = 16;
    if (group.root->is(kSort) || product(type.shape).example() >= kFewOutputs ||
        std::ranges::all_of(group.operands, is_broadcast))
      return into_step(kPrimitive<steps::FusedReduce>, group, type,
                       {{steps::WithKind::kKind, group.reduction}});
    if (group.members.size() == 1) return {};
    const Type& terms = group.root->inputs[0].type();
    return remake(*group.root, {into_step(kPrimitive<steps::FusedElementwise>, group, terms, {})});
  }

  static StageBuilder stages_of(const Group& group, Value first) {
    StageBuilder stages(first);
    for (int64_t i = group.members.size() - 1; i >= 0; --i) stages.add(*group.members[i]);
    return stages;
  }

  static Value into_step(const Primitive& step, const Group& group, const Type& type, Attributes attributes) {
    // The first operand decides the order in which a reduction walks.
    const StageBuilder stages = stages_of(
        group, std::ranges::max(group.operands, {}, [](Value x) { return unexpanded(x).count().example(); }));
    if (group.compute.value_or(DType::kFloat32) != DType::kFloat32)
      attributes.set({steps::StagedInputs::kComputeType, name_of(group.compute.value())});
    return emit(step, stages.operands(), type, stages.attributes() + attributes);
  }

  bool takes_epilogue(Value x, const Group& group) const {
    const Node& layer = x.node();
    const Type& result = group.root->outputs[0];
    return epilogues_.layers.contains(layer.primitive) && !layer.is_static && !is_adapted_last(layer) &&
           sole_reader(layer) == &group && x.shape() == result.shape &&
           (epilogues_.convert || x.dtype() == result.dtype) && x.dtype() == DType::kFloat32 &&
           group.compute == DType::kFloat32 && group.operands.size() <= 1 + epilogues_.most_sides;
  }

  Value into_layer(Value x, const Group& group) const {
    const Node& layer = x.node();
    const StageBuilder stages = stages_of(group, x);
    const Values own =
        range(0, epilogues_.layers.at(layer.primitive)).map([&](int64_t i) { return layer.optional(i); });
    return emit_for(layer, *layer.primitive, own + stages.operands().from(1), group.root->outputs[0],
                    layer.attributes + stages.attributes());
  }

  Graph& graph_;
  const Epilogues& epilogues_;
  std::unordered_map<const Node*, Group> groups_;  ///< By their roots.
  /// The group that all the readers of a node are in, or null.
  std::unordered_map<const Node*, Group*> readers_;
  ValueMap<Value> replacements_;
};

/// The elementwise node behind a view, if only the view reads it and only one node reads the view.
const Node* function_behind(const Primitive& view, Value x) {
  const Node* shown = single_use_producer(view, x);
  const Node* node =
      shown != nullptr ? single_use_producer(*shown->inputs[0].node().primitive, shown->inputs[0]) : nullptr;
  return node != nullptr && node->primitive->is_elementwise() && stage_form(*node) ? node : nullptr;
}

/// The same function of other views of its operands, which have this shape.
Value with_views(const Node& node, const Shape& shape, FunctionRef<Value(Value)> view) {
  const Values inputs = node.inputs.map([&](Value x) {
    return unexpanded(x).count() == 1 ? expand(reshape(unexpanded(x), {}), shape) : view(x);
  });
  return emit_for(node, *node.primitive, inputs, {node.outputs[0].dtype, shape}, node.attributes);
}

/// Brings two functions together that have a view between them. A permute is free for any operands, so it
/// moves up. A reshape might take a copy of each, so it moves down, and only past a function of one.
Values join_across_view(const Node& node) {
  if (!node.primitive->is_elementwise()) return {};
  for (int64_t i = 0; i < node.inputs.size(); ++i) {
    const Value x = node.inputs[i];
    if (const Node* before = function_behind(kPermute, x); before != nullptr && stage_form(node)) {
      const Ints order = x.node().get(kPermutation);
      return {remake(node, node.inputs.with(i, with_views(*before, x.shape(), [&](Value operand) {
                                              return permute(operand, order);
                                            })))};
    }
    const std::optional<StageForm> form =
        function_behind(kReshape, x) != nullptr ? stage_form(node) : std::nullopt;
    if (!form || form->operands.size() != 1) continue;
    const Value source = x.node().inputs[0];
    return {reshape(
        with_views(node, source.shape(),
                   [&](Value operand) { return operand == x ? source : reshape(operand, source.shape()); }),
        x.shape())};
  }
  return {};
}

}  // namespace

void fuse_elementwise(Graph& graph, const Epilogues& epilogues) {
  rewrite(graph, {{"join functions across a view", nullptr, join_across_view}});
  Fuser(graph, epilogues).run();
}

}  // namespace rushlight::cpu

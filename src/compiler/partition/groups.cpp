#include "compiler/partition/groups.h"

#include <unordered_set>
#include <utility>

namespace rushlight::compiler {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

void add_sources(const Node& node, Values& sources) {
  for (const Value input : node.inputs) {
    if (!input || input.node().is_static) continue;
    if (input.node().is(kDequantize)) {
      add_sources(input.node(), sources);
    } else {
      sources.push_back(input);
    }
  }
}

bool only_views(const Group& group) {
  return std::ranges::all_of(group.nodes,
                             [](const Node* node) { return node->primitive->role == Role::kView; });
}

class GroupFinder {
 public:
  GroupFinder(const Graph& graph, Block& block, const Readers& readers) : block_(block), readers_(readers) {
    for (const Note& note : graph.float_calls) float_calls_.insert(note.origin.get());
  }

  List<Group> run() {
    group_by_call();
    chains_.resize(groups_.size());
    for (int64_t index = 0; index < groups_.size(); ++index) {
      if (!groups_[index].nodes.empty() && start_chain(index)) close_chain(index);
    }
    std::erase_if(groups_, [](const Group& group) { return group.nodes.empty(); });
    return std::move(groups_);
  }

 private:
  void group_by_call() {
    std::unordered_map<const Origin*, int64_t> by_origin;
    for (Node& node : block_.nodes) {
      if (node.is_static || node.primitive->role == Role::kSource || node.is(kDequantize) || node.is(kYield))
        continue;
      int64_t index = groups_.size();
      // A call that chooses its own scales has work both before and after its `quantize`.
      if (node.origin && (!node.is(kQuantize) || !node.inputs[steps::Conversion::kScale].node().is_static))
        index = by_origin.try_emplace(node.origin.get(), index).first->second;
      groups_.resize(std::max(groups_.size(), index + 1));
      groups_[group_of_[&node] = index].nodes.push_back(&node);
    }
  }

  int64_t group_of(const Node* node) const { return group_of_.contains(node) ? group_of_.at(node) : -1; }

  /// The nodes outside a group that read its floats.
  List<const Node*> float_readers(int64_t index) const {
    List<const Node*> found;
    for (Node* node : groups_[index].nodes) {
      for (const Value result : node->results()) {
        if (!is_float(result.dtype()) || !readers_.contains(result)) continue;
        for (const Node* reader : readers_.at(result)) {
          if (group_of(reader) != index && !found.contains(reader)) found.push_back(reader);
        }
      }
    }
    return found;
  }

  /// Quantizers put no QDQ pair between a layer and its activation, norm or residual, and may skip views.
  bool may_follow(int64_t before, int64_t index) const {
    const std::shared_ptr<const Origin>& origin = groups_[index].nodes[0]->origin;
    using enum Sharing;
    const bool fuses =
        origin && List<Sharing>{kRectifier, kClamp, kAdd, kBatchNorm}.contains(origin->sharing);
    return !chains_[before].empty() && (fuses || only_views(groups_[before]) || only_views(groups_[index])) &&
           std::ranges::all_of(float_readers(before),
                               [&](const Node* reader) { return group_of(reader) == index; });
  }

  /// Whether all its floats come from integers. If so, its chain lists the groups that they pass through.
  bool start_chain(int64_t index) {
    Ints chain;
    bool meets_integers = false;
    for (const Node* node : groups_[index].nodes) {
      if (!node->blocks.empty() || (!node->is(kQuantize) && float_calls_.contains(node->origin.get())))
        return false;
      for (const Value input : node->inputs) {
        if (!input || !is_float(input.dtype())) continue;
        const int64_t before = group_of(&input.node());
        meets_integers |= input.node().is(kDequantize) || (before != index && !input.node().is_static);
        if (input.node().is_static || input.node().is(kDequantize) || before == index ||
            chain.contains(before))
          continue;
        if (before < 0 || node->is(kQuantize) || !may_follow(before, index)) return false;
        chain = chain + chains_[before];
      }
    }
    if (meets_integers) chains_[index] = chain + Ints{index};
    return meets_integers;
  }

  /// If all its floats go back to integers, the chain and those `quantize` nodes become one group.
  void close_chain(int64_t index) {
    Ints members = chains_[index];
    for (const Node* reader : float_readers(index)) {
      if (!reader->is(kQuantize) || reader->parent != &block_ || !affine_of(*reader)) return;
      members.push_back(group_of(reader));
    }
    Group whole{.is_in_integers = true};
    for (const int64_t member : members) whole.nodes = whole.nodes + std::exchange(groups_[member].nodes, {});
    groups_[index] = std::move(whole);
  }

  Block& block_;
  const Readers& readers_;
  std::unordered_set<const Origin*> float_calls_;
  List<Group> groups_;
  List<Ints> chains_;
  std::unordered_map<const Node*, int64_t> group_of_;
};

}  // namespace

List<std::shared_ptr<const Origin>> Group::calls() const {
  List<std::shared_ptr<const Origin>> origins;
  for (const Node* node : nodes) {
    if (node->origin && !node->is(kQuantize) && !origins.contains(node->origin))
      origins.push_back(node->origin);
  }
  return origins;
}

Values sources_of(const Node& node) {
  Values sources;
  add_sources(node, sources);
  std::unordered_set<const Node*> inside;
  for (const Block& block : node.blocks)
    for_each_node(block, [&](const Node& inner) {
      add_sources(inner, sources);
      inside.insert(&inner);
    });
  std::erase_if(sources, [&](Value x) { return inside.contains(&x.node()); });
  return sources;
}

Shape sizes_in(const Node& node) {
  Shape sizes;
  for (const Type& type : node.outputs) sizes = std::move(sizes) + type.shape;
  for (const Value x : sources_of(node)) sizes = std::move(sizes) + x.shape();
  for (const auto& [name, attribute] : node.attributes.by_name) sizes = std::move(sizes) + attribute.integers;
  return sizes;
}

Readers find_readers(const Graph& graph) {
  Readers readers;
  for_each_node(graph.body, [&](const Node& node) {
    if (node.is(kDequantize)) return;
    for (const Value source : sources_of(node)) readers[source].push_back(&node);
  });
  return readers;
}

List<Group> find_groups(const Graph& graph, Block& block, const Readers& readers) {
  return GroupFinder(graph, block, readers).run();
}

}  // namespace rushlight::compiler

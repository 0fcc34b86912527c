#include "ir/rewrite.h"

#include <atomic>
#include <bit>
#include <utility>

#include "base/text.h"
#include "ir/ops.h"

namespace rushlight::ir {
namespace {

// Rules that undo each other must end in an error and not in a hang.
constexpr int64_t kMostRewritesPerNode = 1000;
constexpr size_t kLargestComparedConstant = 64;

bool has_effect(const Node& node) {
  if (node.is_dead) return false;
  return node.primitive->role == Role::kEffect || std::ranges::any_of(node.blocks, [](const Block& block) {
           return std::any_of(block.nodes.begin(), std::prev(block.nodes.end()), has_effect);
         });
}

bool is_unused(const Node& node) { return node.is_dead || (node.uses == 0 && !has_effect(node)); }

bool may_merge(const Node& node) {
  return node.blocks.empty() && !node.is(kYield) && !node.is(kRead) && !node.is(kParameter) &&
         !node.is(kRandom);
}

/// Equal for nodes that give equal results. It is written into `key`, whose memory serves for all.
std::string_view key_of(const Node& node, Merge merge, std::string& key) {
  key = node.primitive->name;
  const auto add = [&](const auto& plain) {
    key.append(reinterpret_cast<const char*>(&plain), sizeof plain);
  };
  const auto add_text = [&](std::string_view text) {
    add(text.size());
    key += text;
  };
  const auto add_sizes = [&](const Shape& sizes) {
    add(sizes.size());
    for (const Size& size : sizes) {
      if (size.is_constant()) {
        add(size.constant());
      } else {
        add_text(size.text());
      }
    }
  };
  if (merge == Merge::kWithinCalls) add(reinterpret_cast<uintptr_t>(node.origin.get()));
  add(node.inputs.size());
  for (const Value input : node.inputs) {
    add(reinterpret_cast<uintptr_t>(input ? &input.node() : nullptr));
    add(input.index());
  }
  for (const Type& type : node.outputs) {
    add(type.dtype);
    add_sizes(type.shape);
  }
  for (const auto& [name, attribute] : node.attributes.by_name) {
    add_text(name);
    add_sizes(attribute.integers);
    add_text(attribute.text);
    for (const double real : attribute.reals) add(real);
  }
  node.data.size() <= kLargestComparedConstant ? add_text(node.data.text()) : add(node.data.data());
  return key;
}

/// Nodes by the hashes of their keys. It is one array with linear probing, since the allocations of a
/// standard map would take most of a sweep's time on a large graph.
class Seen {
 public:
  explicit Seen(size_t expected) : slots_(std::bit_ceil(2 * expected + 2)) {}

  void add(size_t hash, Node* node) {
    if (2 * ++count_ > slots_.size()) {
      count_ = 1;
      for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
        if (slot.node != nullptr) add(slot.hash, slot.node);
      }
    }
    size_t at = hash;
    while (slots_[at & (slots_.size() - 1)].node != nullptr) ++at;
    slots_[at & (slots_.size() - 1)] = {hash, node};
  }

  template <class IsTwin>
  Node* find(size_t hash, IsTwin is_twin) const {
    for (size_t at = hash;; ++at) {
      const Slot& slot = slots_[at & (slots_.size() - 1)];
      if (slot.node == nullptr || (slot.hash == hash && is_twin(*slot.node))) return slot.node;
    }
  }

 private:
  struct Slot {
    size_t hash = 0;
    Node* node = nullptr;
  };

  std::vector<Slot> slots_;
  size_t count_ = 0;
};

/// A sweep goes through the nodes in order. A node that is replaced stays behind to point at its
/// replacements, and its users follow the pointer when their turn comes, so no list of users is needed.
class Driver {
 public:
  Driver(Graph& graph, const List<Rule>& rules, Merge merge) : graph_(graph), rules_(rules), merge_(merge) {}

  void run() {
    tidy();
    budget_ = kMostRewritesPerNode * order_.size();
    for (bool goes_on = true; goes_on;) {
      throw_if_interrupted();
      changed_ = added_ = false;
      sweep(graph_.body, {});
      goes_on = changed_;
      if (changed_ || added_) tidy();
    }
  }

 private:
  /// Drops the unused nodes and counts the uses, in one walk. On a large graph, each waits for memory at
  /// every node.
  void tidy() {
    static std::atomic<uint64_t> counts = 0;
    count_ = ++counts;
    order_.clear();
    drop_unused(graph_.body);
  }

  int64_t& uses_of(Node& node) const {
    if (std::exchange(node.counted_in, count_) != count_) node.uses = 0;
    return node.uses;
  }

  void drop_unused(Block& block) {
    for (auto next = block.nodes.end(); next != block.nodes.begin();) {
      Node& node = *--next;
      uses_of(node);
      if (is_unused(node)) {
        next = block.nodes.erase(next);
        continue;
      }
      for (Block& inner : node.blocks) drop_unused(inner);
      order_.push_back(&node);
      for (const Value input : node.inputs) {
        if (input) ++uses_of(input.node());
      }
    }
  }

  /// Asks for the nodes that come soon after this one, and then for what they point to.
  void fetch_ahead(const Node& node) {
    constexpr int64_t kAhead = 6;
    if (order_.empty() || order_.back() != &node) return;
    order_.pop_back();
    if (order_.size() < 2 * kAhead) return;
    for (size_t offset = 0; offset < sizeof(Node); offset += kAlignment)
      __builtin_prefetch(reinterpret_cast<const char*>(order_[-2 * kAhead]) + offset);
    const Node& near = *order_[-kAhead];
    __builtin_prefetch(near.inputs.data());
    __builtin_prefetch(near.outputs.data());
    if (!near.attributes.by_name.empty()) __builtin_prefetch(&*near.attributes.by_name.begin());
    for (const Type& type : order_[-kAhead / 2]->outputs) __builtin_prefetch(type.shape.data());
  }

  /// `scopes` holds what the enclosing blocks have computed so far.
  void sweep(Block& block, List<const Seen*> scopes) {
    Seen seen(block.nodes.size());
    scopes.push_back(&seen);
    const size_t count = block.nodes.size();
    for (auto position = block.nodes.begin(); position != block.nodes.end();) {
      Node& node = *position;
      fetch_ahead(node);
      if (is_unused(node)) {
        ++position;
        continue;
      }
      for (Value& input : node.inputs) input = latest(input);
      refresh_static(node);
      for (Block& inner : node.blocks) sweep(inner, scopes);

      const size_t hash = may_merge(node) ? std::hash<std::string_view>()(key_of(node, merge_, key_)) : 0;
      if (Node* twin = may_merge(node) ? find(hash, scopes) : nullptr) {
        replace(node, twin->results());
      } else if (const auto first_new = apply_rules(block, position); first_new != position) {
        position = first_new;
        continue;
      } else if (may_merge(node) && !node.is_dead) {
        seen.add(hash, &node);
      }
      ++position;
    }
    added_ |= block.nodes.size() != count;
  }

  /// Returns the first of the nodes that a rule added, so that they get their turn, or else `position`.
  std::list<Node>::iterator apply_rules(Block& block, std::list<Node>::iterator position) {
    Node& node = *position;
    const bool is_first = position == block.nodes.begin();
    const auto before = is_first ? position : std::prev(position);
    for (const Rule& rule : rules_) {
      if (rule.root != nullptr && !node.is(*rule.root)) continue;
      const Cursor cursor(graph_, block, position, node.origin);
      const Values results = rule.apply(node);
      if (results.empty()) continue;
      if (--budget_ < 0) fail(ErrorKind::kFailure, "the rewrite '{}' never stops matching", rule.name);
      check_types(rule, node, results);
      replace(node, results);
      return is_first ? block.nodes.begin() : std::next(before);
    }
    return position;
  }

  static void check_types(const Rule& rule, const Node& node, const Values& results) {
    const List<Type> types = results.map([](Value x) { return x.type(); });
    if (types == node.outputs) return;
    const auto show = [](const Type& type) { return text_of(type); };
    fail(ErrorKind::kFailure, "the rewrite '{}' replaced a {} of {} by {}", rule.name, node.primitive->name,
         join(node.outputs, ", ", show), join(types, ", ", show));
  }

  void replace(Node& node, const Values& results) {
    // Which result each use is of is not kept, so each replacement takes them all until the next count.
    for (const Value result : results) result.node().uses += node.uses;
    for (int64_t i = 0; i < results.size(); ++i) move_labels({node, i}, results[i]);
    node.replacements = results;
    node.is_dead = true;
    release_inputs(node);
    changed_ = true;
  }

  /// Keeps the counts low enough for the rules that come later in this sweep.
  static void release_inputs(Node& root) {
    for (List<Node*> dead{&root}; !dead.empty();) {
      const Node& node = *dead.back();
      dead.pop_back();
      for (const Value input : node.inputs) {
        if (!input) continue;
        Node& producer = latest(input).node();
        if (--producer.uses != 0 || has_effect(producer)) continue;
        producer.is_dead = true;
        dead.push_back(&producer);
      }
    }
  }

  static Value latest(Value x) {
    while (x && !x.node().replacements.empty()) x = x.node().replacements[x.index()].weak(false);
    return x;
  }

  Node* find(size_t hash, const List<const Seen*>& scopes) {
    const auto is_twin = [&](const Node& other) {
      return !other.is_dead && key_of(other, merge_, other_key_) == key_;
    };
    for (const Seen* scope : scopes) {
      if (Node* twin = scope->find(hash, is_twin)) return twin;
    }
    return nullptr;
  }

  Graph& graph_;
  const List<Rule>& rules_;
  Merge merge_;
  std::string key_;  ///< Of the node whose turn it is.
  std::string other_key_;
  int64_t budget_ = 0;
  bool changed_ = false;
  bool added_ = false;  ///< A rule may make nodes, and then give up.
  uint64_t count_ = 0;
  List<const Node*> order_;  ///< Of the nodes that a sweep has yet to reach, last first.
};

}  // namespace

void rewrite(Graph& graph, const List<Rule>& rules, Merge merge) { Driver(graph, rules, merge).run(); }

void replace_uses(Graph& graph, const ValueMap<Value>& replacements, Merge merge) {
  for_each_node(graph.body, [&](Node& node) {
    for (const Value result : node.results()) {
      if (replacements.contains(result)) move_labels(result, replacements.at(result));
    }
    for (Value& input : node.inputs) {
      if (input && replacements.contains(input)) input = replacements.at(input);
    }
  });
  rewrite(graph, {}, merge);
}

const Node* made_by(const Primitive& primitive, Value x) {
  return x && x.node().is(primitive) ? &x.node() : nullptr;
}

const Node* of_kind(const Primitive& primitive, std::string_view kind, Value x) {
  const Node* node = made_by(primitive, x);
  return node != nullptr && node->kind() == kind ? node : nullptr;
}

const Node* single_use_producer(const Primitive& primitive, Value x) {
  const Node* node = made_by(primitive, x);
  return node != nullptr && node->uses == 1 && node->parent == &Cursor::current().block ? node : nullptr;
}

Value emit_for(const Node& worker, const Primitive& primitive, Values inputs, Type output,
               Attributes attributes) {
  const Value result = emit(primitive, std::move(inputs), std::move(output), std::move(attributes));
  result.node().origin = worker.origin;
  return result;
}

Value remake(const Node& node, Values inputs, Attributes more) {
  Node& made = add_node(*node.primitive, std::move(inputs), node.outputs, node.attributes + std::move(more));
  made.origin = node.origin;
  return {made, 0};
}

}  // namespace rushlight::ir

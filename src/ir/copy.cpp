#include "ir/rewrite.h"

namespace rushlight::ir {
namespace {

class Copier {
 public:
  explicit Copier(ValueMap<Value> given = {}) : copies_(std::move(given)) {}

  bool has(Value x) const { return copies_.contains(x); }
  Value copy_of(Value x) const { return x ? copies_.at(x) : x; }

  /// Its inputs have been copied.
  void copy(const Node& node) {
    Node& made = copy_node(node, node.inputs.map([this](Value x) { return copy_of(x); }), node.outputs,
                           node.attributes);
    for (const Value result : made.results())
      copies_.emplace(Value(const_cast<Node&>(node), result.index()), result);
    for (const Block& block : node.blocks) {
      const Cursor cursor(made.blocks.emplace_back());
      for (const Node& inner : block.nodes) copy(inner);
    }
  }

 private:
  ValueMap<Value> copies_;
};

}  // namespace

Node& copy_node(const Node& node, Values inputs, List<Type> outputs, Attributes attributes) {
  Node& made = add_node(*node.primitive, std::move(inputs), std::move(outputs), std::move(attributes));
  made.data = node.data;
  made.origin = node.origin;
  made.is_in_integers = node.is_in_integers;
  made.labels = node.labels;
  return made;
}

void copy_graph(const Graph& from, Graph& to) {
  to = from;
  to.body.nodes.clear();
  const Cursor cursor(to, to.body, to.body.nodes.end(), nullptr);
  Copier copier;
  for (const Node& node : from.body.nodes) copier.copy(node);
}

Values copy_with_ancestors(const Values& values, ValueMap<Value> given) {
  Copier copier(std::move(given));
  const auto is_missing = [&](Value x) { return x && !copier.has(x); };
  return values.map([&](Value value) {
    for (Values pending(is_missing(value) ? 1 : 0, value); !pending.empty();) {
      const Node& node = pending.back().node();
      if (const auto input = std::ranges::find_if(node.inputs, is_missing); input != node.inputs.end()) {
        pending.push_back(*input);
      } else {
        copier.copy(node);
        pending.pop_back();
      }
    }
    return copier.copy_of(value);
  });
}

}  // namespace rushlight::ir

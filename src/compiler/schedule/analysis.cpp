#include "compiler/schedule/analysis.h"

#include <unordered_set>

#include "base/reversed.h"
#include "compiler/schedule/layout.h"
#include "ir/ops.h"

namespace rushlight::compiler {
namespace {

// A result is stored if it is small, or not much larger than what it is computed from.
constexpr double kSmallBytes = 4 << 20;
constexpr double kMostGrowth = 4;
// What it is computed through may be larger, as the floats between two packings of weights are.
constexpr double kMostPassingGrowth = 64;

class Analyser {
 public:
  explicit Analyser(const ir::Graph& graph) : graph_(graph) {}

  Facts run() {
    visit(graph_.body);
    skip_what_only_folded_nodes_read(graph_.body);
    find_wanted_orders(graph_.body);
    return std::move(facts_);
  }

 private:
  struct Loop {
    int64_t start;
    ir::List<NodeFacts*> captured;
  };

  void visit(const ir::Block& block) {
    const int64_t start = position_;
    for (const ir::Node& node : block.nodes) {
      NodeFacts& facts = facts_[&node];
      facts.position = ++position_;
      for (int64_t i = 0; i < node.inputs.size(); ++i) {
        if (!node.inputs[i] || graph_.is_destination(node, i)) continue;
        NodeFacts& producer = facts_.at(&node.inputs[i].node());
        use(producer);
        producer.user = &node;
        ++producer.users;
      }
      if (node.is_static) decide_folding(node, facts);
      if (node.is(ir::kConcat) && !node.is_static) note_parts(node, start);
      if (node.is(ir::kWhile)) loops_.push_back({position_, {}});
      for (const ir::Block& inner : node.blocks) visit(inner);
      if (!node.is(ir::kWhile)) continue;
      const Loop loop = std::move(loops_.back());
      loops_.pop_back();
      ++position_;
      for (NodeFacts* captured : loop.captured) use(*captured);
    }
  }

  /// Wishes travel back through views, and through steps that take any layout. The first user's counts.
  void find_wanted_orders(const ir::Block& block) {
    for (const ir::Node& node : reversed(block.nodes)) {
      for (const ir::Block& inner : node.blocks) find_wanted_orders(inner);
      const ir::Ints& own = facts_.at(&node).wanted_order;
      for (int64_t i = 0; i < node.inputs.size(); ++i) {
        const ir::Value x = node.inputs[i];
        if (!x || x.index() != 0 || x.rank() < 2 || x.node().is_static) continue;
        if (ir::Ints order = wanted_order(node, i, own); !order.empty())
          facts_.at(&x.node()).wanted_order = std::move(order);
      }
    }
  }

  void use(NodeFacts& producer) {
    producer.last_use = position_;
    if (!loops_.empty() && producer.position < loops_.back().start)
      loops_.back().captured.push_back(&producer);
  }

  void note_parts(const ir::Node& node, int64_t block_start) {
    for (const ir::Value part : node.inputs) {
      NodeFacts& facts = facts_.at(&part.node());
      if (facts.concatenation == nullptr && facts.position > block_start && part.index() == 0)
        facts.concatenation = &node;
    }
  }

  void decide_folding(const ir::Node& node, NodeFacts& facts) const {
    const auto bytes = static_cast<double>(node.outputs[0].bytes().constant());
    facts.source_bytes = node.is(ir::kConstant) ? bytes : 0;
    facts.largest_bytes = node.is(ir::kExpand) ? 0 : bytes;
    for (const ir::Value input : node.inputs) {
      if (!input) continue;
      const NodeFacts& source = facts_.at(&input.node());
      facts.source_bytes += source.source_bytes;
      facts.largest_bytes = std::max(facts.largest_bytes, source.largest_bytes);
    }
    facts.is_folded =
        node.is(ir::kExpand)
            ? facts_.at(&node.inputs[0].node()).is_folded
            : bytes <= std::max(kSmallBytes, kMostGrowth * facts.source_bytes) &&
                  facts.largest_bytes <= std::max(kSmallBytes, kMostPassingGrowth * facts.source_bytes);
  }

  void skip_what_only_folded_nodes_read(const ir::Block& block) {
    for (const ir::Node& node : reversed(block.nodes)) {
      for (const ir::Block& inner : node.blocks) skip_what_only_folded_nodes_read(inner);
      NodeFacts& facts = facts_.at(&node);
      if (node.is_static && !facts.is_folded && !read_by_steps_.contains(&node)) facts.is_folded = true;
      if (facts.is_folded) continue;
      for (const ir::Value x : node.inputs) {
        if (x && x.node().is_static) read_by_steps_.insert(&x.node());
      }
    }
  }

  const ir::Graph& graph_;
  std::unordered_set<const ir::Node*> read_by_steps_;
  Facts facts_;
  ir::List<Loop> loops_;
  int64_t position_ = 0;
};

}  // namespace

Facts analyse(const ir::Graph& graph) { return Analyser(graph).run(); }

}  // namespace rushlight::compiler

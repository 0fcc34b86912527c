// Depth-first execution. A chain of steps whose results outgrow the cache runs a strip of rows at a time, so
// that only its first inputs and its last result pass through memory. Rows that two strips read are made
// twice.

#include <set>

#include "backends/cpu/strip_axes.h"
#include "compiler/schedule/layout.h"

namespace rushlight::cpu {
namespace {

// A file runs on any CPU, so these suit the caches of most. Smaller strips lose more on two threads than they
// win.
constexpr int64_t kCacheBytes = 2 << 20;
constexpr int64_t kStripBytes = 1 << 20;
constexpr int64_t kMostStrips = 64;
constexpr int64_t kMostNodes = 32;
// Costs count float multiply-adds.
constexpr double kCostOfByte = 8;
constexpr double kCostOfStep = 500'000;
constexpr double kLeastGain = 0.1;

int64_t bytes_of(const Node& node) { return node.outputs[0].bytes().constant(); }
bool is_step(const Node& node) { return node.primitive->role != Role::kView; }

double work_of(const Node& node) {
  const steps::Definition* step = node.primitive->step;
  if (step == nullptr) return 0;
  const steps::Cost cost = step->cost != nullptr ? step->cost(compiler::example_shapes(node)) : steps::Cost();
  return cost.multiply_adds / (cost.is_in_integers ? 4 : 1) + 2 * static_cast<double>(bytes_of(node));
}

/// Some nodes, the last first. Only the others read the results of any but the last.
class Chain {
 public:
  Chain(const Cuts& cuts, List<Node*> nodes) : cuts_(&cuts), nodes_(std::move(nodes)) {
    int64_t largest = 0;
    for (const Node* node : nodes_.from(1)) largest = std::max(largest, is_step(*node) ? bytes_of(*node) : 0);
    height_ = ceil_div(rows_of(last()), std::clamp<int64_t>(ceil_div(largest, kStripBytes), 1, kMostStrips));
    // Winograd's tiles are four rows high.
    if (height_ > 4) height_ = round_up(height_, 4);
  }

  const List<Node*>& nodes() const { return nodes_; }
  int64_t strips() const { return ceil_div(rows_of(last()), height_); }

  /// The cost that it saves, less a share of its work, so that a chain which is bound by arithmetic stays
  /// whole.
  double gain() const {
    if (strips() == 1) return 0;
    const std::map<const Node*, Rows> made = rows_made((strips() - 1) / 2);
    const auto count = static_cast<double>(strips());
    const double all_strips = static_cast<double>(rows_of(last())) / static_cast<double>(height_);
    double gain = 0;
    for (const Node* node : nodes_) {
      if (!is_step(*node)) continue;
      const double times =
          static_cast<double>(made.at(node).count()) * all_strips / static_cast<double>(rows_of(*node));
      gain -= work_of(*node) * (std::max(times - 1, 0.0) + kLeastGain) + count * cost_of_starting(*node);
      if (node != &last() && bytes_of(*node) > kCacheBytes)
        gain += kCostOfByte * static_cast<double>(bytes_of(*node));
    }
    return gain;
  }

  Value emit() const {
    return concat(range(0, strips()).map([&](int64_t strip) { return emit_strip(strip); }),
                  cuts_->at(&last()).axis);
  }

 private:
  const Node& last() const { return *nodes_[0]; }
  int64_t rows_of(const Node& node) const { return node.outputs[0].shape[cuts_->at(&node).axis].constant(); }

  static Rows inside(Value x, const Reach& reach, Rows result) {
    const Rows read = reach.of(result);
    return {std::max<int64_t>(read.begin, 0), std::min(read.end, x.size(reach.axis).constant())};
  }

  /// Each strip reads the weights again, and a convolution with a window may transform them.
  double cost_of_starting(const Node& node) const {
    const Cut& cut = cuts_->at(&node);
    double bytes = 0;
    for (int64_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] && cut.inputs[i].axis < 0)
        bytes += static_cast<double>(unexpanded(node.inputs[i]).type().bytes().constant());
    }
    return kCostOfStep + bytes * kCostOfByte * (cut.inputs[0].extent > 1 ? 2 : 0.5);
  }

  std::map<const Node*, Rows> rows_made(int64_t strip) const {
    std::map<const Node*, Rows> made;
    made[&last()] = {strip * height_, std::min((strip + 1) * height_, rows_of(last()))};
    for (const Node* node : nodes_) {
      const Cut& cut = cuts_->at(node);
      Rows& rows = made.at(node);
      rows = {rows.begin - rows.begin % cut.inputs[0].parts, round_up(rows.end, cut.inputs[0].parts)};
      for (int64_t i = 0; i < node->inputs.size(); ++i) {
        if (cut.inputs[i].axis < 0) continue;
        const Rows read = inside(node->inputs[i], cut.inputs[i], rows);
        Rows& all = made[&node->inputs[i].node()];
        all = {std::min(all.begin, read.begin), std::max(all.end, read.end)};
      }
    }
    return made;
  }

  /// A broadcast stays one, since a slice of it would be stored if it were constant.
  static Value slice_rows(Value x, int64_t axis, Rows rows) {
    const Value source = unexpanded(x);
    const int64_t own = axis + source.rank() - x.rank();
    const bool repeats = own < 0 || source.size(own) != x.size(axis);
    return expand(repeats ? source : slice(source, own, rows.begin, rows.count()),
                  x.shape().with(axis, rows.count()));
  }

  Value emit_strip(int64_t strip) const {
    const std::map<const Node*, Rows> made = rows_made(strip);
    std::map<const Node*, Value> parts;
    for (int64_t position = nodes_.size() - 1; position >= 0; --position) {
      const Node& node = *nodes_[position];
      const Cut& cut = cuts_->at(&node);
      const Values inputs = range(0, node.inputs.size()).map([&](int64_t i) {
        const Value x = node.inputs[i];
        const Reach& reach = cut.inputs[i];
        if (reach.axis < 0) return x;
        const Rows read = inside(x, reach, made.at(&node));
        if (!parts.contains(&x.node())) return slice_rows(x, reach.axis, read);
        return slice(parts.at(&x.node()), reach.axis, read.begin - made.at(&x.node()).begin, read.count());
      });
      parts[&node] = emit_rows(node, cut, made.at(&node), inputs);
    }
    return parts.at(&last());
  }

  const Cuts* cuts_;
  List<Node*> nodes_;
  int64_t height_;  ///< Of a strip of the last result.
};

class Cutter {
 public:
  explicit Cutter(Graph& graph) : graph_(graph), cuts_(find_cuts(graph.body)) {
    for_each_node(graph.body, [&](Node& node) {
      const auto position = static_cast<int64_t>(positions_.size());
      positions_[&node] = position;
      for (const Value input : node.inputs) {
        if (!input) continue;
        ++readers_[&input.node()];
        if (node.is(kConcat)) joined_.insert(&input.node());
      }
    });
  }

  void run() {
    std::list<Node>& nodes = graph_.body.nodes;
    ValueMap<Value> replacements;
    for (auto position = nodes.end(); position != nodes.begin();) {
      Node& node = *--position;
      // The strips of a part of a concatenation could not be written in their place.
      if (!cuts_.contains(&node) || !is_step(node) || joined_.contains(&node)) continue;
      const std::optional<Chain> chain = best_chain(node);
      if (!chain) continue;
      const Cursor cursor(graph_, graph_.body, position, node.origin);
      replacements[Value(node, 0)] = chain->emit();
      for (const Node* member : chain->nodes()) cuts_.erase(member);
    }
    if (!replacements.empty()) replace_uses(graph_, replacements);
  }

 private:
  /// Goes back from `last`, through the nodes whose readers are all in the chain and take its rows.
  std::optional<Chain> best_chain(Node& last) const {
    std::optional<Chain> best;
    double best_gain = 0;
    List<Node*> nodes;
    std::map<const Node*, int64_t> readers;
    std::map<int64_t, Node*, std::greater<>> ready{{0, &last}};
    while (!ready.empty() && nodes.size() < kMostNodes) {
      Node& node = *ready.extract(ready.begin()).mapped();
      nodes.push_back(&node);
      for (int64_t i = 0; i < node.inputs.size(); ++i) {
        if (!node.inputs[i]) continue;
        Node& maker = node.inputs[i].node();
        if (cuts_.contains(&maker) && cuts_.at(&maker).axis == cuts_.at(&node).inputs[i].axis &&
            ++readers[&maker] == readers_.at(&maker))
          ready[positions_.at(&maker)] = &maker;
      }
      if (&node == &last || !is_step(node) || bytes_of(node) <= kCacheBytes) continue;
      const Chain chain(cuts_, nodes);
      if (const double gain = chain.gain(); gain > best_gain) {
        best = chain;
        best_gain = gain;
      }
    }
    return best;
  }

  Graph& graph_;
  Cuts cuts_;
  std::unordered_map<const Node*, int64_t> positions_;
  std::unordered_map<const Node*, int64_t> readers_;
  std::set<const Node*> joined_;
};

}  // namespace

void cut_into_strips(Graph& graph) {
  const auto is_large = [](const Node& node) {
    return !node.is_static && !node.outputs.empty() && node.outputs[0].bytes().low() > kCacheBytes;
  };
  if (std::ranges::any_of(graph.body.nodes, is_large)) Cutter(graph).run();
}

}  // namespace rushlight::cpu

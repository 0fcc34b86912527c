// The HTP's floats end at 65504, and a constant is clamped to that. Where this would change the result, the
// node stays on the CPU, and so do those after it while its result may still be as large.

#include <unordered_set>

#include "backends/qnn/compile/prepare.h"
#include "compiler/evaluate.h"
#include "ir/rewrite.h"

namespace rushlight::qnn {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

bool is_binary(const Node& node, const List<std::string>& kinds) {
  return node.is(kBinary) && kinds.contains(node.kind());
}

bool is_large_constant(Value x) {
  if (!x || !x.node().is_static || !is_float(x.dtype()) || x.node().is(kDequantize)) return false;
  const std::optional<double> literal = literal_of(x);
  return literal ? std::abs(*literal) > kLargestHalf
                 : !compiler::holds_everywhere(equal(abs(unexpanded(x)) > kLargestHalf, false));
}

/// Whether the constant is a bound of a `max` or a `min` that no fp16 value reaches.
bool is_idle_bound(const Node& node, Value constant) {
  return is_binary(node, {"max", "min"}) &&
         compiler::holds_everywhere(unexpanded(constant) * (node.kind() == "max" ? 1 : -1) <= kLargestHalf);
}

/// Whether an attention score that is masked out before the node still is after it.
bool keeps_masked(const Node& node) {
  constexpr double kLeastFactor = 1e-3;
  if (is_binary(node, {"mul", "div"})) {
    const double number = literal_of(node.inputs[1]).value_or(0);
    const double factor = node.kind() == "mul" ? number : 1 / number;
    return kLeastFactor <= factor && factor <= 1;
  }
  return node.primitive->role == Role::kView || node.is(kSelect) || node.is(kConcat) || node.is(kConvert) ||
         is_binary(node, {"add", "sub", "max"});
}

class Finder {
 public:
  explicit Finder(Graph& method) {
    for_each_node(method.body, [&](Node& node) {
      nodes_.push_back(&node);
      for (const Value x : node.inputs) {
        if (x) readers_[&x.node()].push_back(&node);
      }
      const auto is_known = [&](Value x) { return !x || discrete_.contains(&x.node()); };
      if (node.is_static || (!node.outputs.empty() && !is_float(node.outputs[0].dtype)) ||
          (!node.inputs.empty() && !is_conversion(node) && std::ranges::all_of(node.inputs, is_known)))
        discrete_.insert(&node);
    });
    std::for_each(nodes_.rbegin(), nodes_.rend(), [&](const Node* node) {
      const auto ends_in_softmax = [&](const Node* reader) {
        return reader->is(kSoftmax) ? !reader->get(steps::Softmax::kLog)
                                    : keeps_masked(*reader) && scores_.contains(reader);
      };
      if (std::ranges::all_of(readers_[node], ends_in_softmax)) scores_.insert(node);
    });
  }

  void hold() {
    for (Node* node : nodes_) {
      if (node->is_static || node->outputs.empty() || !node->blocks.empty() || is_in_integers(*node))
        continue;
      bool follows = false;
      bool is_affected = false;
      bool only_masks = true;
      for (const Value x : node->inputs) {
        if (!is_large(x) && (!is_large_constant(x) || is_idle_bound(*node, x))) continue;
        follows |= is_large(x);
        is_affected = true;
        only_masks &= is_large(x) ? masks_.contains(&x.node()) && keeps_masked(*node) : is_mask(*node, x);
      }
      // A masked score has a softmax weight of 0, whether it is clamped or not.
      if (!is_affected || (only_masks && scores_.contains(node))) continue;
      if (only_masks) masks_.insert(node);
      if (!node->origin || node->origin->held_because.empty())
        node->origin = held_on_cpu(node->origin ? *node->origin : Origin(),
                                   follows ? "its input may be beyond the range of fp16"
                                           : "it has a constant beyond the range of fp16");
      if (stays_large(*node)) large_.insert(node);
    }
  }

 private:
  bool is_large(Value x) const { return x && large_.contains(&x.node()); }

  /// Such a node has quantized constants, which may be of any size.
  bool is_in_integers(const Node& node) {
    const auto is_quantized = [](Value x) {
      return !x || x.node().is_static || !is_float(x.dtype()) || unexpanded(x).node().is(kDequantize);
    };
    return is_conversion(node) ||
           (std::ranges::all_of(node.inputs, is_quantized) &&
            std::ranges::all_of(readers_[&node], [](const Node* reader) { return reader->is(kQuantize); }));
  }

  /// Whether the node only masks scores with this large constant.
  bool is_mask(const Node& node, Value constant) const {
    const Value x = unexpanded(constant);
    if (is_binary(node, {"mul"})) return discrete_.contains(&node) && literal_of(constant).has_value();
    if (node.is(kSelect)) return compiler::holds_everywhere(x <= kLargestHalf);
    // Each row must keep a score, or else what is added decides between the masked ones.
    return is_binary(node, {"add"}) && x.rank() > 0 &&
           compiler::holds_everywhere(abs(reduce("max", x, {-1}, true)) <= kLargestHalf);
  }

  bool stays_large(const Node& node) const {
    if (!is_float(node.outputs[0].dtype)) return false;
    const std::string& kind = node.kind();
    // As in `where(mask > least, mask, 0)`, which takes the large elements out.
    if (node.is(kSelect) &&
        std::ranges::any_of(unexpanded(node.inputs[0]).node().inputs, [&](Value x) { return is_large(x); }))
      return false;
    if (node.is(kUnary))
      return kind == "neg" || kind == "abs" ||
             (kind == "clamp" &&
              std::max(-node.get(steps::Unary::kAlpha), node.get(steps::Unary::kBeta)) > kLargestHalf);
    if (node.is(kBinary)) return kind != "div" || !is_large_constant(node.inputs[1]);
    if (node.is(kReduce) || node.is(kPool)) return kind == "sum" || kind == "mean";
    // A layer is taken to bring a large input down, so that the rest of the model is not held too.
    if (node.is(kNorm) || node.is(kConv) || node.is(kConvTranspose) || node.is(kMatmul))
      return std::ranges::any_of(node.inputs, is_large_constant);
    return !node.is(kSoftmax);
  }

  List<Node*> nodes_;
  std::unordered_map<const Node*, List<const Node*>> readers_;
  /// The nodes that follow from integers, bools and constants alone.
  std::unordered_set<const Node*> discrete_;
  /// Those whose results go only into a softmax.
  std::unordered_set<const Node*> scores_;
  std::unordered_set<const Node*> large_;
  /// Those of `large_` whose only large elements mask out scores.
  std::unordered_set<const Node*> masks_;
};

}  // namespace

void hold_large_constants(Graph& method) {
  Graph scratch;
  const Cursor cursor(scratch, scratch.body, scratch.body.nodes.end(), nullptr);
  Finder(method).hold();
}

}  // namespace rushlight::qnn

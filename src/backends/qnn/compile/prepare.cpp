#include "backends/qnn/compile/prepare.h"

#include <unordered_set>

#include "compiler/quantize/calls.h"
#include "ir/rewrite.h"

namespace rushlight::qnn {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)
using OriginPointer = std::shared_ptr<const Origin>;

OriginPointer held(const OriginPointer& origin, std::string reason) {
  const auto changed = held_on_cpu(origin ? *origin : Origin(), std::move(reason));
  changed->sharing = Sharing::kNone;
  return changed;
}

Sharing sharing_of(const Node& node) {
  using enum Sharing;
  const std::string& kind = node.kind();
  const bool picks = kind == "max" || kind == "min";
  if (node.is(kConv) || node.is(kConvTranspose) || node.is(kMatmul)) return kLayer;
  if (node.is(kUnary)) return kind == "clamp" ? kRectifier : kCurve;
  if (node.is(kSelect) || node.is(kTopK) || (node.is(kBinary) && node.outputs[0].dtype == DType::kBool))
    return kChoice;
  if (node.is(kBinary) && picks) return kJoin;
  if (node.is(kBinary)) return kind == "add" || kind == "sub" ? kAdd : kArithmetic;
  if (node.is(kReduce) || node.is(kPool)) return picks ? kBounded : kAverage;
  if (node.is(kResize)) return kBounded;
  if (node.is(kNorm) || node.is(kSoftmax) || node.is(kCumulate)) return kComposite;
  if (node.is(kConcat) || node.is(kPutRows)) return kJoin;
  const bool moves =
      node.primitive->role == Role::kView || node.is(kPad) || node.is(kTake) || node.is(kTakeAlong);
  return moves ? kRearrange : kNone;
}

bool is_a_call(const Node& node) {
  return node.origin && !node.is_static && !is_conversion(node) && node.primitive->role != Role::kSource;
}

/// Keeps on the CPU what follows from integer inputs alone, such as masks and RoPE's angles. They need more
/// precision than the HTP has, and can be computed before it starts.
void hold_integer_work(Graph& method) {
  std::unordered_set<const Node*> early;
  std::unordered_map<const Origin*, OriginPointer> copies;
  for_each_node(method.body, [&](Node& node) {
    if (node.is_static || node.outputs.empty() || !node.blocks.empty()) return;
    const bool looks_up = (node.is(kTake) || node.is(kTakeAlong)) && is_float(node.outputs[0].dtype) &&
                          node.inputs[0].node().is_static;
    const auto is_early = [&](Value x) { return x && early.contains(&x.node()); };
    const auto is_known = [&](Value x) { return !x || x.node().is_static || is_early(x); };
    if (node.primitive->role == Role::kSource) {
      if (category_of(node.outputs[0].dtype) == Category::kInteger) early.insert(&node);
      return;
    }
    if (looks_up || is_conversion(node) || compiler::has_weights(node) ||
        !std::ranges::all_of(node.inputs, is_known))
      return;
    early.insert(&node);
    const bool derives = node.is(kIota) || std::ranges::any_of(node.inputs, is_early);
    if (!derives || !is_a_call(node)) return;
    OriginPointer& copy = copies[node.origin.get()];
    const std::string& reason = node.origin->held_because;
    if (!copy) copy = held(node.origin, reason.empty() ? "it follows from integers alone" : reason);
    node.origin = copy;
  });
}

bool may_split(const Node& node, const std::unordered_set<OriginPointer>& also_held) {
  return is_a_call(node) && (node.origin->held_because.empty() || also_held.contains(node.origin));
}

/// Gives each node an origin of its own.
void split_calls(Graph& method, const std::unordered_set<OriginPointer>& also_held) {
  List<Node*> nodes;
  for_each_node(method.body, [&](Node& node) {
    if (may_split(node, also_held)) nodes.push_back(&node);
  });
  std::unordered_map<const Origin*, std::string> in_float;
  for (const Note& note : method.float_calls) in_float[note.origin.get()] = note.text;
  // The old origins must outlive the search by their addresses.
  const List<OriginPointer> old = nodes.map([](const Node* node) { return node->origin; });
  std::unordered_set<const Node*> done;
  for (int64_t i = nodes.size() - 1; i >= 0; --i) {
    Node& node = *nodes[i];
    if (done.contains(&node)) continue;
    const auto own = std::make_shared<Origin>(*old[i]);
    own->sharing = sharing_of(node);
    node.origin = own;
    if (in_float.contains(old[i].get())) method.float_calls.push_back({own, in_float.at(old[i].get())});
    // The HTP broadcasts the inputs of these two itself, so an `expand` stays in their call.
    if (!node.is(kBinary) && !node.is(kSelect)) continue;
    for (const Value x : node.inputs) {
      if (x.node().is(kExpand) && x.node().origin == old[i] && !x.node().is_static &&
          done.insert(&x.node()).second)
        x.node().origin = own;
    }
  }
}

}  // namespace

OnCpu::OnCpu(std::string reason) { Cursor::current().origin = held(outer_, std::move(reason)); }

void prepare(Graph& method, bool with_held) {
  // Calls that the user keeps on the CPU are split too, to be quantized alike. Those that we keep stay float.
  std::unordered_set<OriginPointer> also_held;
  if (with_held) for_each_node(method.body, [&](const Node& node) { also_held.insert(node.origin); });
  const auto unless_held = [&](const Node& node) {
    return may_split(node, also_held) ? decompose(node) : Values();
  };
  rewrite(method, {{"decompose for the HTP", nullptr, unless_held}}, Merge::kWithinCalls);
  hold_integer_work(method);
  split_calls(method, also_held);
}

}  // namespace rushlight::qnn

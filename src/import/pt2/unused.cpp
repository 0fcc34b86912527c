#include <unordered_set>

#include "import/pt2/scope.h"

namespace rushlight::import::pt2 {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

/// Whether a node's operand is data that its call was given, and not a value that the call made itself.
bool is_given(const Node& node, Value x, const std::unordered_set<const Node*>& from_data) {
  while (x.node().primitive->role == Role::kView || x.node().is(kConvert)) x = x.node().inputs[0];
  return x.node().origin != node.origin && from_data.contains(&x.node());
}

/// The index or divisor that the node can fail on, or null.
Value fallible_operand(const Node& node) {
  if (node.is(kWrapIndex)) return node.inputs[0];
  const std::string& kind = node.kind();
  const bool divides = node.is(kBinary) && !is_float(node.inputs[1].dtype()) &&
                       (kind.ends_with("_div") || kind.ends_with("_mod"));
  return divides || node.is(kGather) || node.is(kScatter) ? node.inputs[1] : Value();
}

void check(const Node& node, Value x) {
  if (node.is(kBinary)) return forbid(equal(x, 0), "integer division by zero");
  const Size size =
      node.is(kWrapIndex) ? node.size(steps::WrapIndex::kSize) : node.inputs[0].size(node.axis());
  forbid((x < (node.is(kWrapIndex) ? -size : 0)) | (x >= size),
         "an index is out of range for an axis of size " + size.text());
}

}  // namespace

void check_unused_calls(const Block& block, const Values& results) {
  List<const Node*> nodes;
  std::unordered_set<const Node*> from_data;
  for (const Node& node : block.nodes) {
    nodes.push_back(&node);
    const auto is_data = [&](Value x) { return x && from_data.contains(&x.node()); };
    if (node.is(kInput) || node.is(kParameter) || std::ranges::any_of(node.inputs, is_data))
      from_data.insert(&node);
  }
  std::unordered_set<const Node*> used;
  const auto use = [&](const Values& values) {
    for (const Value x : values) used.insert(x ? &x.node() : nullptr);
  };
  use(results);
  const std::shared_ptr<const Origin> outer = Cursor::current().origin;
  for (; !nodes.empty(); nodes.pop_back()) {
    const Node& node = *nodes.back();
    if (used.contains(&node) || node.primitive->role == Role::kEffect) {
      use(node.inputs);
      for (const Block& inner : node.blocks)
        for_each_node(inner, [&](const Node& each) { use(each.inputs); });
    } else if (const Value x = fallible_operand(node); x && is_given(node, x, from_data)) {
      Cursor::current().origin = node.origin;
      check(node, unexpanded(x));
      use({x});
    }
  }
  Cursor::current().origin = outer;
}

}  // namespace rushlight::import::pt2

#include "compiler/passes/specializer.h"

#include "ir/ops.h"
#include "ir/rewrite.h"

namespace rushlight::compiler {

using namespace ir;  // NOLINT(google-build-using-namespace)

Size Specializer::fixed(const Size::Atom& atom) const {
  if (atom.op == SizeOp::kSymbol)
    return values_.contains(atom.symbol.name) ? Size(values_.at(atom.symbol.name)) : Size(atom.symbol);
  const Size a = fixed(atom.a);
  const Size b = fixed(atom.b);
  switch (atom.op) {
    case SizeOp::kFloorDiv: return floor_div(a, b);
    case SizeOp::kMod: return floor_mod(a, b);
    case SizeOp::kMin: return min(a, b);
    case SizeOp::kMax: return max(a, b);
    case SizeOp::kEqual: return equal(a, b);
    case SizeOp::kLess: return less(a, b);
    default: return atom.op == SizeOp::kAdd ? a + b : a * b;
  }
}

Size Specializer::fixed(const Size& size) const {
  Size total = size.offset();
  for (const Size::Term& term : size.terms()) {
    Size part = term.coefficient;
    for (const auto& factor : term.factors) part = part * fixed(*factor);
    total = total + part;
  }
  return total;
}

Shape Specializer::fixed(const Shape& sizes) const {
  return sizes.map([this](const Size& size) { return fixed(size); });
}

void Specializer::copy(Node& node) {
  Attributes attributes = node.attributes;
  for (auto& [name, attribute] : attributes.by_name) attribute.integers = fixed(attribute.integers);
  if (node.is(kCheck) && attributes.size(Check::kCondition) == 1) return;
  Node& made = copy_node(node, node.inputs.map([this](Value x) { return copy_of(x); }),
                         node.outputs.map([this](const Type& type) {
                           return Type{type.dtype, fixed(type.shape)};
                         }),
                         attributes);
  for (const Value result : made.results()) copies_[Value(node, result.index())] = result;
  for (Block& block : node.blocks) {
    const Cursor cursor(made.blocks.emplace_back());
    for (Node& inner : block.nodes) copy(inner);
  }
}

}  // namespace rushlight::compiler

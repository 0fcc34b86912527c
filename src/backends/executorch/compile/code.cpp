#include "backends/executorch/compile/code.h"

namespace rushlight::executorch {

using ir::List;
using ir::Size;

int32_t Code::integers(const Indices& members) {
  const std::vector<int64_t> wide(members.begin(), members.end());
  return add(pte::Content::Integers, pte::CreateIntegersDirect(builder, &wide));
}

int32_t Code::symbol(const std::string& name) {
  if (!symbols_.contains(name)) define(name, variable());
  return symbols_.at(name);
}

int32_t Code::number(const Size& size) {
  const std::string name = size.text();
  if (!known.contains(name)) {
    const int32_t value = polynomial(size);
    known[name] = value;
  }
  return known.at(name);
}

int32_t Code::numbers(const ir::Shape& shape) {
  return integers(shape.map([this](const Size& size) { return number(size); }));
}

int32_t Code::polynomial(const Size& size) {
  if (size.is_constant()) return variable(size.constant());
  // Starting from a positive part spares a negation.
  List<Size::Term> terms(size.terms().begin(), size.terms().end());
  if (size.offset() != 0) terms.push_back({size.offset(), {}});
  std::stable_partition(terms.begin(), terms.end(),
                        [](const Size::Term& term) { return term.coefficient > 0; });
  std::optional<int32_t> total;
  for (const Size::Term& term : terms) {
    const int64_t magnitude = term.coefficient < 0 ? (-Size(term.coefficient)).constant() : term.coefficient;
    Indices factors{number(magnitude)};
    if (magnitude == 1 && !term.factors.empty()) factors.clear();
    for (const auto& factor : term.factors) factors.push_back(atom(*factor));
    int32_t product = factors[0];
    for (const int32_t factor : factors.from(1)) product = compute("mul", {product, factor});
    if (!total && term.coefficient < 0) product = compute("neg", {product});
    total = total ? compute(term.coefficient < 0 ? "sub" : "add", {*total, product}) : product;
  }
  return total.value();
}

int32_t Code::atom(const Size::Atom& atom) {
  const std::string& name = atom.symbol.name;
  if (atom.op == SizeOp::kSymbol) return symbol(name);
  if (known.contains(name)) return known.at(name);
  const Indices both{number(atom.a), number(atom.b)};
  // ExecuTorch would crash on a division by zero.
  if (atom.op == SizeOp::kFloorDiv || atom.op == SizeOp::kMod) require(1 - equal(atom.b, 0));
  const auto as_number = [&](std::string_view test) {
    return compute("sym_ite", {compute(test, both), number(1), number(0)});
  };
  switch (atom.op) {
    case SizeOp::kMin: return known[name] = compute("sym_min", both);
    case SizeOp::kMax: return known[name] = compute("sym_max", both);
    case SizeOp::kEqual: return known[name] = as_number("eq");
    case SizeOp::kLess: return known[name] = as_number("lt");
    case SizeOp::kFloorDiv: return known[name] = compute("floordiv", both);
    default:
      // Its `mod` has the sign of the dividend, but this overload of `floordiv` rounds down as Python does.
      if (atom.a.low() >= 0 && atom.b.low() > 0) return known[name] = compute("mod", both);
      return known[name] = compute("sub", {both[0], compute("mul", {compute("floordiv", both), both[1]})});
  }
}

void Code::call(std::string_view op, const Indices& arguments) {
  const auto index = static_cast<int32_t>(operators_.index_of(std::string(op)));
  if (index == operators_.size()) operators_.emplace_back(op);
  instructions_.push_back(pte::CreateInstruction(
      builder, pte::Operation::KernelCall, pte::CreateKernelCallDirect(builder, index, &arguments).Union()));
}

void Code::call_delegate(int32_t delegate, const Indices& arguments) {
  instructions_.push_back(
      pte::CreateInstruction(builder, pte::Operation::DelegateCall,
                             pte::CreateDelegateCallDirect(builder, delegate, &arguments).Union()));
}

int32_t Code::compute(std::string_view op, const Indices& arguments) {
  const int32_t result = variable();
  call(fmt::format("executorch_prim::{}.Scalar", op), arguments + Indices{result});
  return result;
}

/// ExecuTorch has no assertion, but it refuses to select element 1 of a tensor with one element.
void Code::require(const Size& condition) {
  if (condition != 1)
    call("aten::select_copy.int_out", {probe, number(0), number(1 - condition), sink, sink});
}

int32_t Code::reserve() {
  instructions_.emplace_back();
  return position() - 1;
}

void Code::jump(int32_t from, int32_t unless, int32_t to) {
  instructions_[from] = pte::CreateInstruction(builder, pte::Operation::JumpIfFalse,
                                               pte::CreateJumpIfFalse(builder, unless, to).Union());
}

Offset<pte::Method> Code::finish(const std::string& name, const Indices& inputs, const Indices& outputs,
                                 const List<Offset<pte::Delegate>>& delegates, const ir::Ints& arena_bytes) {
  const List<Offset<pte::Operator>> operators = operators_.map([this](const std::string& op) {
    const size_t dot = std::min(op.find('.'), op.size());
    return pte::CreateOperatorDirect(builder, op.substr(0, dot).c_str(),
                                     op.c_str() + std::min(dot + 1, op.size()));
  });
  const std::vector<int32_t> none;
  const std::vector chains{pte::CreateChainDirect(builder, &none, &none, &instructions_)};
  return pte::CreateMethodDirect(builder, name.c_str(), 0, &values_, &inputs, &outputs, &chains, &operators,
                                 &delegates, &arena_bytes);
}

}  // namespace rushlight::executorch

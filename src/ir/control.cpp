#include "ir/ops.h"

namespace rushlight::ir {
namespace {

Value as_condition(Value x) { return reshape(to_bool(x), {}); }

List<Type> types_of(const Values& values) {
  return values.map([](Value x) { return x.type(); });
}

Size new_symbol(int64_t low, int64_t high) {
  const Cursor& cursor = Cursor::current();
  List<Symbol>& symbols = cursor.graph.symbols;
  // Any size above 1 shows how strides relate.
  constexpr int64_t kTypical = 7;
  const std::string name =
      fmt::format("{}#{}", cursor.origin ? cursor.origin->node : "value", symbols.size());
  symbols.push_back({name, low, high, std::max(low, std::min(kTypical, high))});
  return Size(symbols.back());
}

void read_into(const Size& symbol, Value number) {
  add_node(kRead, {reshape(to_index(number), {})}, {}, {{Read::kSymbol, symbol}});
}

/// Moves finished blocks into a node. Nodes know their block by its address, which a list keeps.
Values with_blocks(Node& node, std::list<Block>& blocks) {
  node.blocks.splice(node.blocks.end(), blocks);
  return node.results();
}

Values parameters_like(const Values& values) {
  return range(0, values.size()).map([&](int64_t index) {
    return emit(kParameter, {}, values[index].type(), {{Source::kIndex, index}});
  });
}

}  // namespace

Values branch(Value condition, FunctionRef<Values()> if_true, FunctionRef<Values()> if_false) {
  condition = as_condition(condition);
  std::list<Block> blocks(2);
  const auto build = [](Block& block, FunctionRef<Values()> results) {
    const Cursor inside(block);
    return results();
  };
  const Values first = build(blocks.front(), if_true);
  const Values second = build(blocks.back(), if_false);
  if (first.size() != second.size())
    malformed("one branch has {} results, and the other {}", first.size(), second.size());

  List<Type> types = types_of(first);
  for (int64_t i = 0; i < types.size(); ++i) {
    if (first[i].dtype() != second[i].dtype() || first[i].rank() != second[i].rank()) {
      unsupported("one branch gives a {}, and the other a {}", text_of(first[i].type()),
                  text_of(second[i].type()));
    }
    for (const int64_t axis : all_axes(first[i])) {
      Size& size = types[i].shape[axis];
      if (size != second[i].size(axis))
        size = new_symbol(0, std::max(size.high(), second[i].size(axis).high()));
    }
  }
  const auto finish = [&](Block& block, Values results) {
    const Cursor inside(block);
    for (int64_t i = 0; i < types.size(); ++i) {
      for (const int64_t axis : all_axes(results[i])) {
        if (types[i].shape[axis] != results[i].size(axis))
          read_into(types[i].shape[axis], results[i].size(axis));
      }
      results[i] = with_shape(results[i], types[i].shape);
    }
    add_node(kYield, results, {});
  };
  finish(blocks.front(), first);
  finish(blocks.back(), second);
  return with_blocks(add_node(kIf, {condition}, types), blocks);
}

Values loop(const Values& initial, FunctionRef<Value(const Values&)> condition,
            FunctionRef<Values(const Values&)> body) {
  std::list<Block> blocks(2);
  {
    const Cursor inside(blocks.front());
    add_node(kYield, {as_condition(condition(parameters_like(initial)))}, {});
  }
  {
    const Cursor inside(blocks.back());
    Values next = body(parameters_like(initial));
    if (next.size() != initial.size())
      malformed("a loop carries {} values, but its body gives {}", initial.size(), next.size());
    for (int64_t i = 0; i < next.size(); ++i)
      next[i] = with_shape(convert(next[i], initial[i].dtype()), initial[i].shape());
    add_node(kYield, next, {});
  }
  return with_blocks(add_node(kWhile, initial, types_of(initial)), blocks);
}

Values scan(const Values& initial, const Values& scanned, const List<Type>& stacked,
            FunctionRef<Values(const Values&)> body) {
  const Values blanks = stacked.map([](const Type& type) { return full(type.shape, 0, type.dtype); });
  const auto unfinished = [&](const Values& carried) { return carried[-1] < scanned[0].size(0); };
  const auto advance = [&](const Values& carried) {
    const Value position = carried[-1];
    const Values slices = scanned.map([&](Value x) { return take(x, 0, position); });
    Values next = body(carried.before(initial.size()) + slices);
    for (int64_t i = initial.size(); i < next.size(); ++i) next[i] = put(carried[i], 0, position, next[i]);
    return next + Values{position + 1};
  };
  return loop(initial + blanks + Values{0}, unfinished, advance).before(-1);
}

Size read(Value number, int64_t low, int64_t high) {
  Size symbol = new_symbol(low, high);
  read_into(symbol, number);
  return symbol;
}

void require(const Size& condition, const std::string& message) {
  if (condition == 0) unsupported("{}", message);
  if (!condition.is_constant())
    add_node(kCheck, {}, {}, {{Check::kCondition, condition}, {Check::kMessage, message}});
}

void forbid(Value is_wrong, const std::string& message) {
  if (!is_wrong.node().is_static) require(equal(read(sum(to_index(flatten(is_wrong)), {0}), 0), 0), message);
}

Values tosa_custom(std::string name, std::string domain, std::string payload, Values inputs,
                   List<Type> outputs) {
  if (outputs.empty()) fail(ErrorKind::kInput, "a custom operator needs an output");
  return add_node(kTosaCustom, std::move(inputs), std::move(outputs),
                  {{TosaCustom::kName, std::move(name)},
                   {TosaCustom::kDomain, std::move(domain)},
                   {TosaCustom::kPayload, std::move(payload)}})
      .results();
}

}  // namespace rushlight::ir

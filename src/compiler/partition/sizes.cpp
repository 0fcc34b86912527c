#include "compiler/partition/partition.h"

#include <set>

#include "base/text.h"
#include "compiler/passes/specializer.h"
#include "ir/ops.h"
#include "ir/rewrite.h"

namespace rushlight::compiler {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

/// Copies what varies in a method.
Values specialize(Specializer copier, const Graph& method, const List<Node*>& nodes, const Values& results) {
  for (Node* node : nodes) {
    const Value x = node->is(kInput) ? Value(*node, 0) : Value();
    if (x)
      copier.substitute(x, with_shape(x, copier.fixed(method.input_types[node->get(Source::kIndex)].shape)));
    if (!node->is_static && node->primitive->role != Role::kSource) copier.copy(*node);
  }
  return results.map([&](Value x) { return copier.copy_of(x); });
}

}  // namespace

void fix_sizes(Graph& method, const List<Ints>& sets) {
  List<Symbol> symbols = method.symbols;
  std::erase_if(symbols, [](const Symbol& symbol) { return symbol.input < 0; });
  std::ranges::sort(symbols, {}, [](const Symbol& symbol) { return std::pair(symbol.input, symbol.axis); });
  if (symbols.empty() || sets.empty()) return;
  const std::string names = join(symbols, " x ", [&](const Symbol& symbol) {
    return fmt::format("{}.shape[{}]", method.input_names[symbol.input], symbol.axis);
  });
  List<std::map<std::string, int64_t>> values(sets.size());
  Shape matches(sets.size(), 1);
  Size match_count = 0;
  for (int64_t i = 0; i < sets.size(); ++i) {
    if (sets[i].size() != symbols.size())
      fail(ErrorKind::kInput, "the sizes {} do not fit method '{}', in which {} may vary", join(sets[i], "x"),
           method.name, names);
    for (int64_t k = 0; const Symbol& symbol : symbols) {
      const int64_t value = (sets[i][k] - symbol.offset) / symbol.scale;
      if (value * symbol.scale + symbol.offset != sets[i][k++] || value < symbol.low || value > symbol.high)
        fail(ErrorKind::kInput, "the sizes {} are outside what method '{}' was exported for, as {}",
             join(sets[i], "x"), method.name, names);
      values[i][symbol.name] = value;
      matches[i] = matches[i] * equal(Size(symbol), value);
    }
    match_count = match_count + matches[i];
  }

  List<Node*> nodes;
  for (Node& node : method.body.nodes) nodes.push_back(&node);
  Node& yield = *nodes.back();
  nodes.pop_back();
  Ints places = range(0, yield.inputs.size());
  std::erase_if(places, [&](int64_t place) { return method.is_destination(yield, place); });
  const Values results = places.map([&](int64_t place) { return yield.inputs[place]; });
  const Cursor cursor(method, method.body, std::prev(method.body.nodes.end()), nullptr);
  require(less(0, match_count),
          fmt::format("{} must be one of the compiled sizes {}", names,
                      join(sets, ", ", [](const Ints& set) { return join(set, "x"); })));
  const std::function<Values(int64_t)> from = [&](int64_t i) {
    const auto fixed = [&] {
      const Values made = specialize(Specializer(values[i]), method, nodes, results);
      return range(0, made.size()).map([&](int64_t k) { return with_shape(made[k], results[k].shape()); });
    };
    return i + 1 == sets.size() ? fixed() : branch(Value(matches[i]), fixed, [&] { return from(i + 1); });
  };
  for (int64_t i = 0; const Value result : from(0)) yield.inputs[places[i++]] = result;
  // Checks would stay, though nothing uses them.
  const std::set<const Node*> old(nodes.begin(), nodes.end());
  method.body.nodes.remove_if([&](const Node& node) {
    return old.contains(&node) && !node.is_static && node.primitive->role != Role::kSource;
  });
  rewrite(method, {}, Merge::kWithinCalls);
}

}  // namespace rushlight::compiler

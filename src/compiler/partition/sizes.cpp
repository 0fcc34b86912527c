#include "compiler/partition/partition.h"

#include <set>

#include "base/text.h"
#include "ir/ops.h"
#include "ir/rewrite.h"

namespace rushlight::compiler {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

/// Copies what varies in a method, with numbers for its symbols.
class Specializer {
 public:
  explicit Specializer(std::map<std::string, int64_t> values) : values_(std::move(values)) {}

  Values run(const Graph& method, const List<Node*>& nodes, const Values& results) {
    for (Node* node : nodes) {
      if (node->is(kInput))
        copies_[Value(*node, 0)] =
            with_shape(Value(*node, 0), fixed(method.input_types[node->get(Source::kIndex)].shape));
      if (!node->is_static && node->primitive->role != Role::kSource) copy(*node);
    }
    return results.map([this](Value x) { return copy_of(x); });
  }

 private:
  Size fixed(const Size::Atom& atom) const {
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

  Size fixed(const Size& size) const {
    Size total = size.offset();
    for (const Size::Term& term : size.terms()) {
      Size part = term.coefficient;
      for (const auto& factor : term.factors) part = part * fixed(*factor);
      total = total + part;
    }
    return total;
  }

  Shape fixed(const Shape& sizes) const {
    return sizes.map([this](const Size& size) { return fixed(size); });
  }

  Value copy_of(Value x) const { return x && copies_.contains(x) ? copies_.at(x) : x; }

  void copy(Node& node) {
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

  std::map<std::string, int64_t> values_;
  ValueMap<Value> copies_;
};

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
      const Values made = Specializer(values[i]).run(method, nodes, results);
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

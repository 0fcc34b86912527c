#include "compiler/partition/region.h"

#include <set>
#include <unordered_set>

#include "ir/rewrite.h"

namespace rushlight::compiler {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

/// The method's input that `x` is, apart from being quantized or made an index of another type; or -1.
int64_t input_position(Value x) {
  const Node& node = x.node();
  if (node.is(kInput)) return node.get(Source::kIndex);
  const bool only_converts =
      node.is(kQuantize) || (node.is(kWrapIndex) && node.has(steps::WrapIndex::kOnlyCheck)) ||
      (node.is(kConvert) && (node.inputs[0].node().is(kWrapIndex) ||
                             (x.dtype() == DType::kInt64 && !is_float(node.inputs[0].dtype()))));
  return only_converts ? input_position(node.inputs[0]) : -1;
}

Affine find_affine(Value x, const Readers& readers) {
  std::optional<Affine> affine = x.node().is(kQuantize) ? affine_of(x.node()) : std::nullopt;
  if (!readers.contains(x)) return affine.value_or(Affine{.scale = 0});
  for (const Node* reader : readers.at(x)) {
    for (const Value input : reader->inputs) {
      if (!affine && input && input.node().is(kDequantize) && input.node().inputs[steps::Dequantize::kX] == x)
        affine = affine_of(input.node());
    }
  }
  return affine.value_or(Affine{.scale = 0});
}

void add_symbols(const Size& size, std::set<std::string>& names) {
  for (const Size::Term& term : size.terms()) {
    for (const auto& factor : term.factors) {
      if (factor->op == SizeOp::kSymbol) names.insert(factor->symbol.name);
      add_symbols(factor->a, names);
      add_symbols(factor->b, names);
    }
  }
}

}  // namespace

Region::Region(const Graph& method, const Readers& readers, const List<const Group*>& groups,
               const Accelerator& accelerator, bool may_keep_state)
    : graph{.name = method.name}, channels_last_(accelerator.channels_last) {
  find_ports(method, readers, groups);
  if (may_keep_state && !channels_last_) keep_state(method, readers, groups);
  name_ports(method, readers);
  const Cursor cursor(graph, graph.body, graph.body.nodes.end(), nullptr);
  ValueMap<Value> given;
  for (const Value x : inputs) {
    const Shape shape = channels_last_ && x.rank() == 4 ? x.shape().without(1) + Shape{x.size(1)} : x.shape();
    graph.input_types.push_back({x.dtype(), shape});
    given[x] = from_delegate(
        emit(kInput, {}, graph.input_types.back(), {{Source::kIndex, graph.input_types.size() - 1}}));
  }
  const Values results = copy_with_ancestors(outputs, given).map([this](Value x) { return to_delegate(x); });
  graph.output_count = outputs.size() - state_count;
  Values yielded = results.before(graph.output_count);
  for (int64_t i = -state_count; i < 0; ++i) yielded = yielded + Values{given.at(inputs[i]), results[i]};
  add_node(kYield, yielded, {});
  find_symbols(method);
  accelerator.after_cut(graph);
}

void Region::keep_state(const Graph& method, const Readers& readers, const List<const Group*>& groups) {
  std::unordered_set<const Node*> inside;
  for (const Group* group : groups) inside.insert(group->nodes.begin(), group->nodes.end());
  const Node* yield = &method.body.nodes.back();
  const Values& results = yield->inputs;
  // Its one place among the results is the update itself.
  const auto is_private = [&](Value x) {
    return std::ranges::count(results, x) == 1 && std::ranges::all_of(readers.at(x), [&](const Node* reader) {
             return reader == yield || inside.contains(reader);
           });
  };
  for (int64_t i = method.output_count; i < results.size(); i += 2) {
    const Value state = results[i];
    const Value next = results[i + 1];
    if (!state.node().is(kState) || !inputs.contains(state) || !outputs.contains(next) ||
        !is_private(state) || !is_private(next))
      continue;
    const auto move_last = [](Value x, Values& ports, List<Partition::Link>& links) {
      links = links.without(ports.index_of(x)) + List<Partition::Link>(1);
      ports = ports.without(ports.index_of(x)) + Values{x};
    };
    move_last(state, inputs, partition.inputs);
    move_last(next, outputs, partition.outputs);
    ++state_count;
  }
}

void Region::find_symbols(const Graph& method) {
  std::set<std::string> names;
  for (const Node& node : graph.body.nodes) {
    for (const Size& size : sizes_in(node)) add_symbols(size, names);
  }
  graph.symbols = method.symbols.filter([&](const Symbol& symbol) { return names.contains(symbol.name); });
  // The delegate is given their values, since the input that sets one may not be among its own.
  for (Symbol& symbol : graph.symbols) symbol.input = -1;
}

void Region::find_ports(const Graph& method, const Readers& readers, const List<const Group*>& groups) {
  List<Node*> nodes;
  for (const Group* group : groups) {
    nodes = std::move(nodes) + group->nodes;
    partition.calls = std::move(partition.calls) + group->calls();
  }
  const std::unordered_set<const Node*> inside(nodes.begin(), nodes.end());
  for (int64_t position = 0; position < method.output_count; ++position) {
    Value x = method.body.results()[position];
    if (x.node().is(kDequantize) && affine_of(x.node())) x = x.node().inputs[steps::Dequantize::kX];
    if (!inside.contains(&x.node())) continue;
    outputs.push_back(x);
    partition.outputs.push_back({.position = position});
  }
  for (Node* node : nodes) {
    for (const Value x : sources_of(*node)) {
      if (!inside.contains(&x.node()) && !inputs.contains(x)) inputs.push_back(x);
    }
    for (const Value x : node->results()) {
      const auto is_outside = [&](const Node* reader) { return !inside.contains(reader); };
      // A shader needs a place for each result, wanted or not.
      const bool leaves =
          readers.contains(x) ? std::ranges::any_of(readers.at(x), is_outside) : node->is(kTosaCustom);
      if (leaves && !outputs.contains(x)) outputs.push_back(x);
    }
  }
  std::ranges::stable_sort(inputs, {}, [](Value x) { return static_cast<uint64_t>(input_position(x)); });
  partition.inputs = inputs.map([](Value x) { return Partition::Link{.position = input_position(x)}; });
  partition.outputs.resize(outputs.size());
}

void Region::name_ports(const Graph& method, const Readers& readers) {
  std::set<std::string> taken;
  const auto describe = [&](Partition::Link& link, Value x, bool is_input) {
    std::string name = x.node().origin ? x.node().origin->node : "value";
    if (link.position >= 0) name = is_input ? method.input_names[link.position] : output_name(link.position);
    std::ranges::replace_if(
        name, [](unsigned char letter) { return std::isalnum(letter) == 0; }, '_');
    link.name = name;
    for (int number = 1; !taken.insert(link.name).second; ++number)
      link.name = fmt::format("{}_{}", name, number);
    List<std::string>& names = is_input ? graph.input_names : graph.output_names;
    names.push_back(link.name);
    const std::map<int64_t, Affine>& known = is_input ? method.input_affines : method.output_affines;
    link.affine = known.contains(link.position) ? known.at(link.position) : find_affine(x, readers);
  };
  for (int64_t i = 0; i < inputs.size(); ++i) describe(partition.inputs[i], inputs[i], true);
  for (int64_t i = 0; i < outputs.size(); ++i) describe(partition.outputs[i], outputs[i], false);
}

Value Region::to_delegate(Value x) const { return channels_last_ && x.rank() == 4 ? move_axis(x, 1, -1) : x; }
Value Region::from_delegate(Value x) const {
  return channels_last_ && x.rank() == 4 ? move_axis(x, -1, 1) : x;
}

Values Region::call(Value payload, Attributes attributes) const {
  if (!graph.symbols.empty())
    attributes.set(
        {steps::Delegation::kSizes, graph.symbols.map([](const Symbol& each) { return Size(each); })});
  if (state_count > 0) attributes.set({steps::Delegation::kStateCount, state_count});
  const Values results =
      graph.body.results().before(graph.output_count) + inputs.from(inputs.size() - state_count);
  return add_node(kDelegate, Values{payload} + inputs.map([this](Value x) { return to_delegate(x); }),
                  results.map([](Value x) { return x.type(); }), std::move(attributes))
      .results()
      .map([this](Value x) { return from_delegate(x); });
}

}  // namespace rushlight::compiler

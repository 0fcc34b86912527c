// The operators that hold graphs.

#include "import/pt2/scope.h"

namespace rushlight::import::pt2 {
namespace {

using aten::Argument;
using ir::Value;
using ir::Values;

Value as_value(const Argument& argument) {
  Value value;
  aten::load(argument, value);
  return value.weak(false);
}

const ExportedGraph& graph_of(const Operand& operand) {
  if (!operand.graph) malformed("a nested graph is missing");
  return *operand.graph;
}

}  // namespace

Scope::HigherOrder Scope::find_higher_order(std::string_view op) {
  if (op == "higher_order.cond") return &Scope::lower_cond;
  if (op == "higher_order.while_loop") return &Scope::lower_while;
  if (op == "higher_order.scan" || op == "higher_order.map_impl") return &Scope::lower_scan;
  if (op == "higher_order.wrap_with_set_grad_enabled" || op == "higher_order.wrap_with_autocast")
    return &Scope::lower_wrapper;
  return nullptr;
}

List<Slot> Scope::lower_cond(const ExportedNode& node) {
  const List<Argument> captured = operands(node, 3);
  const Value condition = as_value(argument(node.inputs[0]));
  const auto if_true = [&] { return run_nested(node.inputs[1], {}, captured); };
  const auto if_false = [&] { return run_nested(node.inputs[2], {}, captured); };
  return as_results(node, branch(condition, if_true, if_false));
}

List<Slot> Scope::lower_while(const ExportedNode& node) {
  const List<Argument> captured = operands(node, 3);
  const auto condition = [&](const Values& carried) {
    return run_nested(node.inputs[0], carried, captured)[0];
  };
  const auto body = [&](const Values& carried) { return run_nested(node.inputs[1], carried, captured); };
  return as_results(node, loop(operands(node, 2).map(as_value), condition, body));
}

/// A map is a scan that carries nothing.
List<Slot> Scope::lower_scan(const ExportedNode& node) {
  const int64_t first = node.origin->op == "higher_order.scan" ? 2 : 1;
  const Values initial = first == 2 ? operands(node, 1).map(as_value) : Values();
  const List<Argument> captured = operands(node, first + 1);
  const List<ir::Type> stacked = node.outputs.from(initial.size()).map([this](const Operand& output) {
    return recorded_type(output.name);
  });
  const auto body = [&](const Values& given) { return run_nested(node.inputs[0], given, captured); };
  return as_results(node, scan(initial, operands(node, first).map(as_value), stacked, body));
}

/// These only set a mode, so their graph goes straight into ours.
List<Slot> Scope::lower_wrapper(const ExportedNode& node) {
  const bool sets_autocast = node.origin->op == "higher_order.wrap_with_autocast";
  const int64_t position = sets_autocast ? 4 : 1;
  bool autocast = autocast_;
  if (sets_autocast) aten::load(argument(node.inputs[2]), autocast);
  const List<Slot> inputs =
      node.inputs.from(position + 1).map([this](const Operand& input) { return slot(input); });
  return Scope(graph_of(node.inputs[position]), symbols_, custom_kernels_, autocast).lower(inputs);
}

List<Argument> Scope::operands(const ExportedNode& node, int64_t position) {
  return argument(node.inputs[position]).items.value_or(List<Argument>());
}

Values Scope::run_nested(const Operand& nested, const Values& own, const List<Argument>& captured) {
  const ExportedGraph& graph = graph_of(nested);
  // A symbol that is read inside has no value outside.
  Symbols symbols = symbols_;
  Scope inner(graph, symbols, custom_kernels_, autocast_);
  List<Slot> inputs;
  for (const Argument& given : own.map([](Value x) { return Argument{.tensor = x}; }) + captured) {
    const Operand& input = graph.inputs[inputs.size()];
    if (input.is_tensor) {
      inputs.push_back({inner.fresh_tensor(input.name, inner.as_recorded(input.name, as_value(given)))});
      continue;
    }
    const Number number = given.tensor ? Number::of_tensor(given.tensor) : given.number.value_or(Number());
    inputs.push_back(inner.recorded_number(input.name, number));
  }
  Values results;
  for (Slot& output : inner.lower(inputs)) results.push_back(as_value(output.read()));
  for (const Slot& input : inputs) {
    if (input.alias && input.alias->whole() != input.alias->original())
      unsupported("a branch or loop writes to its operand; let it return a changed copy");
  }
  return results;
}

Slot Scope::recorded_number(const std::string& name, const Number& number) {
  if (graph_.numbers.contains(name)) symbols_.reconcile(number.size, graph_.numbers.at(name));
  return {.other = {.number = number}};
}

List<Slot> Scope::as_results(const ExportedNode& node, const Values& values) {
  return ir::range(0, node.outputs.size()).map([&](int64_t i) {
    const std::string& name = node.outputs[i].name;
    if (!node.outputs[i].is_tensor) return recorded_number(name, Number::of_tensor(values[i]));
    return Slot{fresh_tensor(name, as_recorded(name, values[i]))};
  });
}

}  // namespace rushlight::import::pt2

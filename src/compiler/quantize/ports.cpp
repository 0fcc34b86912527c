#include "base/nearest.h"
#include "compiler/quantize/quantize.h"
#include "compiler/selector.h"
#include "ir/ops.h"
#include "ir/rewrite.h"

namespace rushlight::compiler {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

[[noreturn]] void refuse(std::string_view name, std::string_view reason) {
  fail(ErrorKind::kInput, "quantized_io cannot make '{}' an integer: {}", name, reason);
}

constexpr std::string_view kNotQuantized =
    "it is not quantized with one fixed scale; quantize the model in a calibrated format such as int8";

/// `names` are the ports' own, and `all` stands for each of them that is float.
Ints choose(const std::vector<std::string>& wanted, const List<std::string>& names, const List<Type>& types,
            std::string_view all) {
  Ints chosen;
  for (int64_t i = 0; i < names.size(); ++i) {
    const bool is_named = std::ranges::count(wanted, names[i]) > 0;
    if (is_named && !is_float(types[i].dtype))
      refuse(names[i], fmt::format("it is {} already", name_of(types[i].dtype)));
    if (is_named || (std::ranges::count(wanted, all) > 0 && is_float(types[i].dtype))) chosen.push_back(i);
  }
  return chosen;
}

void make_input_integer(Graph& graph, int64_t index) {
  const std::string& name = graph.input_names[index];
  const auto is_ours = [&](Value x) {
    return made_by(kInput, x) != nullptr && x.node().get(Source::kIndex) == index;
  };
  List<Node*> readers;
  for_each_node(graph.body, [&](Node& node) {
    for (int64_t i = 0; i < node.inputs.size(); ++i) {
      if (is_ours(node.inputs[i]) && graph.is_destination(node, i)) refuse(name, "the model writes to it");
      if (is_ours(node.inputs[i])) readers.push_back(&node);
    }
  });
  // An input that nothing reads has no scale, and stays as it is.
  if (readers.empty()) return;
  const Node first = *readers[0];
  for (Node* reader : readers) {
    if (!reader->is(kQuantize) || !affine_of(*reader) || affine_of(*reader) != affine_of(first) ||
        Levels::of(*reader) != Levels::of(first))
      refuse(name, kNotQuantized);
    *reader = {.primitive = &kIdentity,
               .inputs = {first.inputs[steps::Quantize::kX]},
               .outputs = first.outputs,
               .origin = reader->origin,
               .parent = reader->parent};
  }
  graph.input_types[index] = first.inputs[steps::Quantize::kX].node().outputs[0] = first.outputs[0];
  graph.input_affines[index] = *affine_of(first);
}

}  // namespace

List<IntegerPorts> find_ports(const std::list<Graph>& methods, const std::vector<std::string>& names) {
  List<IntegerPorts> ports;
  List<std::string> known{"inputs", "outputs"};
  for (const Graph& graph : methods) {
    const List<std::string> outputs = range(0, graph.output_count).map(output_name);
    const List<Type> types = graph.body.results().map([](Value x) { return x.type(); });
    ports.push_back({choose(names, graph.input_names, graph.input_types, "inputs"),
                     choose(names, outputs, types, "outputs")});
    known = std::move(known) + graph.input_names + outputs;
  }
  for (const std::string& name : names) {
    if (!known.contains(name))
      fail(ErrorKind::kInput,
           "quantized_io names '{}', which is no input or output; the nearest names are {}", name,
           nearest_names(name, known));
  }
  return ports;
}

void make_integer(Graph& graph, const IntegerPorts& ports) {
  if (ports.inputs.empty() && ports.outputs.empty()) return;
  rewrite(graph, {}, Merge::kWithinCalls);
  for (const int64_t index : ports.inputs) make_input_integer(graph, index);
  for (const int64_t index : ports.outputs) {
    Value& result = graph.body.nodes.back().inputs[index];
    const Node* source = made_by(kDequantize, result);
    if (source == nullptr || !affine_of(*source)) refuse(output_name(index), kNotQuantized);
    graph.output_affines[index] = *affine_of(*source);
    result = source->inputs[steps::Dequantize::kX];
  }
}

}  // namespace rushlight::compiler

#include "import/pt2/import.h"

#include "base/text.h"
#include "import/pt2/scope.h"
#include "import/pt2/structure.h"

namespace rushlight::import::pt2 {
namespace {

using ir::Value;
using Places = std::map<std::string, List<std::string>>;

void find_missing(const ExportedGraph& graph, const CustomKernels& custom_kernels, Places& missing) {
  for (const ExportedNode& node : graph.nodes) {
    if (!is_supported(node, custom_kernels)) missing[node.origin->op].push_back(place_of(*node.origin));
    for (const Operand& input : node.inputs) {
      if (input.graph) find_missing(*input.graph, custom_kernels, missing);
    }
  }
}

void refuse_missing_operators(const ExportedGraph& graph, const CustomKernels& custom_kernels) {
  constexpr int64_t kPlacesShown = 3;
  Places missing;
  find_missing(graph, custom_kernels, missing);
  if (missing.empty()) return;
  std::string message = "the model uses operators that Rushlight lacks:\n";
  std::vector<std::string> operators;
  for (const auto& [op, places] : missing) {
    operators.push_back(op);
    message += fmt::format(
        "  {}: {}{}\n", op, join(places.before(kPlacesShown), "; "),
        places.size() > kPlacesShown ? fmt::format("; and {} more", places.size() - kPlacesShown) : "");
  }
  throw MissingOperators(message +
                             "rushlight.compile in Python applies PyTorch's decomposition where there is "
                             "one; for the rest, give it custom_ops",
                         operators);
}

class Importer {
 public:
  Importer(const Archive& archive, const CustomKernels& custom_kernels, ir::Graph& graph)
      : archive_(archive),
        graph_(graph),
        symbols_(archive),
        scope_(archive.graph, symbols_, custom_kernels) {}

  void run() {
    const ir::Cursor cursor(graph_, graph_.body, graph_.body.nodes.end(), nullptr);
    List<Slot> inputs = take_inputs();
    List<Slot> outputs = scope_.lower(inputs);
    // All are read before any is written, because an output may be the old value of something that changes.
    List<aten::Argument> values;
    for (Slot& output : outputs) values.push_back(output.read());
    ir::Values yielded;
    List<Operand> users_outputs;
    for (int64_t i = 0; i < values.size(); ++i) {
      if (const int64_t target = archive_.output_targets[i]; target >= 0) {
        if (!inputs[target].alias) malformed("it writes to an input that is no tensor");
        if (i >= values.size() - archive_.reassigned)
          check_reassignment(archive_.input_weights[target], inputs[target].read().tensor, values[i].tensor);
        inputs[target].alias->write(values[i].tensor);
        continue;
      }
      users_outputs.push_back(archive_.graph.outputs[i]);
      if (!users_outputs.back().name.empty()) aten::load(values[i], yielded.emplace_back());
    }
    graph_.output_count = yielded.size();
    for (const Alias& source : sources_) {
      if (source.whole() != source.original())
        yielded = std::move(yielded) + ir::Values{source.original(), source.whole()};
    }
    check_unused_calls(graph_.body, yielded);
    add_node(ir::kYield, yielded, {});
    graph_.structure = describe_structure(archive_, users_inputs_, users_outputs);
  }

 private:
  void check_reassignment(const std::string& name, Value old, Value value) const {
    if (old.dtype() != value.dtype() || old.rank() != value.rank()) {
      unsupported(
          "the buffer '{}' is a {}, but the model assigns it a {}; state must keep its type and shape", name,
          text_of(old.type()), text_of(value.type()));
    }
    for (const int64_t axis : all_axes(old))
      require(equal(old.size(axis), value.size(axis)),
              fmt::format("the buffer '{}' must keep its shape {}", name, text_of(old.shape())));
    for (const auto& [other, weight] : archive_.weights) {
      if (other != name && weight.file == archive_.weights.at(name).file)
        unsupported("the model assigns to the buffer '{}', which shares memory with '{}'; clone one of them",
                    name, other);
    }
  }

  List<Slot> take_inputs() {
    const List<Operand>& operands = archive_.graph.inputs;
    List<Operand> ports;
    for (int64_t i = 0; i < operands.size(); ++i) {
      if (!archive_.input_weights[i].empty()) continue;
      users_inputs_.push_back(operands[i]);
      if (!operands[i].name.empty()) ports.push_back(operands[i]);
    }
    symbols_.define_from_inputs(graph_, ports);
    List<Slot> slots;
    List<aten::Argument> users_arguments;
    for (int64_t i = 0; i < operands.size(); ++i) {
      const std::string& weight_name = archive_.input_weights[i];
      slots.push_back(weight_name.empty() ? user_input(operands[i]) : Slot{weight(weight_name)});
      if (weight_name.empty()) users_arguments.push_back(slots.back().read());
    }
    symbols_.require_ranges();
    require_guards(archive_, users_arguments);
    return slots;
  }

  Value add_port(const std::string& name, const ir::Type& type) {
    graph_.input_names.push_back(name);
    graph_.input_types.push_back(type);
    return emit(ir::kInput, {}, type, {{ir::Source::kIndex, graph_.input_names.size() - 1}});
  }

  Slot user_input(const Operand& operand) {
    const std::string& name = operand.name;
    if (name.empty()) return {.other = operand.literal};
    if (operand.is_tensor) {
      sources_.push_back(scope_.fresh_tensor(name, add_port(name, scope_.recorded_type(name))));
      return {sources_.back()};
    }
    const auto recorded = archive_.graph.numbers.find(name);
    if (recorded == archive_.graph.numbers.end()) {
      const DType dtype = operand.number_kind == Number::Kind::kBool ? DType::kBool : DType::kFloat64;
      return {.other = {.number = Number::of_tensor(add_port(name, {dtype}))}};
    }
    const auto [low, high] = symbols_.range_of(recorded->second);
    ir::Cursor::current().origin =
        std::make_shared<const ir::Origin>(ir::Origin{.node = name, .op = "input"});
    const ir::Size given = read(add_port(name, {DType::kInt64}), low, high);
    const ir::Size size = symbols_.reconcile(given, recorded->second);
    require(equal(given, size), fmt::format("input '{}' must equal {}", name, size.text()));
    ir::Cursor::current().origin = nullptr;
    return {.other = {.number = Number::of_integer(size)}};
  }

  Alias weight(const std::string& name) {
    const auto found = archive_.weights.find(name);
    if (found == archive_.weights.end()) malformed("it lacks the weight '{}'", name);
    const Weight& weight = found->second;
    if (weight.is_pickled)
      unsupported(
          "the weight '{}' is a pickled object, and Rushlight never runs a pickle; if torchao made it, save "
          "program.run_decompositions({{}}), and else use plain tensors",
          name);
    if (!weight.layout.dtype)
      unsupported("the weight '{}' is sparse, or of a type that Rushlight lacks", name);
    const DType dtype = *weight.layout.dtype;
    const auto [known, is_new] = storages_.try_emplace({weight.file, dtype}, sources_.size());
    if (is_new) {
      const size_t count = weight.storage.size() / size_of(dtype);
      const Value storage = ir::constant(weight.storage.slice(0, count * size_of(dtype)), {dtype, {count}});
      storage.node().attributes.set({ir::Source::kName, weight.storage_name});
      sources_.emplace_back(storage, ir::Ints{0});
    }
    const Alias& storage = sources_[known->second];
    try {
      return storage
          .view(strided(storage.whole(), symbols_.get(weight.layout.sizes),
                        symbols_.get(weight.layout.strides), symbols_.get(weight.layout.offset)))
          .value();
    } catch (const Error&) {
      malformed(
          "the data of the weight '{}' is missing or too short; was the model exported with fake or meta "
          "tensors?",
          name);
    }
  }

  const Archive& archive_;
  ir::Graph& graph_;
  Symbols symbols_;
  Scope scope_;
  List<Operand> users_inputs_;
  List<Alias> sources_;  ///< The storages that outlive a call.
  std::map<std::pair<std::string, DType>, int64_t> storages_;
};

}  // namespace

void import_program(const Bytes& file, const CustomKernels& custom_kernels, ir::Graph& graph) {
  const Archive archive = read_archive(file);
  refuse_missing_operators(archive.graph, custom_kernels);
  graph.is_in_eval_mode = archive.is_in_eval_mode;
  Importer(archive, custom_kernels, graph).run();
}

}  // namespace rushlight::import::pt2

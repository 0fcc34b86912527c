#include "driver/sources.h"

#include "base/arithmetic.h"
#include "base/json_fields.h"
#include "base/letter_case.h"
#include "base/paths.h"
#include "base/text.h"
#include "driver/targets.h"
#include "host/partitions.h"
#include "import/pt2/structure.h"
#include "ir/ops.h"
#include "os/files.h"

namespace rushlight::driver {
namespace {

namespace fs = std::filesystem;
using namespace ir;  // NOLINT(google-build-using-namespace)

struct Port {
  std::string name;
  std::string source;  ///< The name of the output that feeds it.
  Type type;
  Affine affine{.scale = 0};
  int64_t index_limit = 0;  ///< If it holds indices, which must be less.
};

struct Part {
  fs::path path;
  std::string target;
  List<Port> inputs;
  List<Port> outputs;
};

/// A misspelt scale or zero point must not count as none.
void refuse_unknown_fields(JsonElement port) {
  const List<std::string_view> known{"name", "from", "dtype", "shape", "scale", "zero_point", "position"};
  if (!port.is_object()) return;
  for (const auto [key, value] : simdjson::dom::object(port)) {
    if (!known.contains(key))
      malformed("a port has no field '{}'; it has name, from, dtype, shape, scale and zero_point", key);
  }
}

List<Port> read_ports(JsonElement part, std::string_view key) {
  List<Port> ports;
  for (const JsonElement port : field<simdjson::dom::array>(part, key)) {
    refuse_unknown_fields(port);
    const auto name = field<std::string_view>(port, "name");
    const std::optional<DType> type = find_dtype(field<std::string_view>(port, "dtype"));
    if (!type) malformed("the dtype of '{}' is none such as float32 or uint8", name);
    if (name.empty() || name.find_first_of("\t\n") != std::string_view::npos)
      malformed("a tensor's name is empty, or has a tab or a line break");
    Ints sizes;
    for (const JsonElement size : field<simdjson::dom::array>(port, "shape"))
      sizes.push_back(size.is_int64() ? int64_t{size} : 0);
    if (sizes.size() > kMaxRank || sizes.contains(0) || !is_valid_shape(sizes))
      malformed("the shape of '{}' must be a list of sizes from 1", name);
    const Affine affine{static_cast<float>(field<double>(port, "scale", 0)),
                        field<int64_t>(port, "zero_point", 0)};
    if (affine.scale < 0 || (affine.scale > 0 && category_of(*type) != Category::kInteger))
      malformed("'{}' cannot have the scale {}", name, affine.scale);
    if (affine.scale > 0 && (affine.zero_point < least_of(*type) || affine.zero_point > greatest_of(*type)))
      malformed("'{}' is {}, so it cannot have the zero point {}; that is the integer which stands for 0",
                name, name_of(*type), affine.zero_point);
    const int64_t limit =
        part["index_limits"].is_object() ? field<int64_t>(part["index_limits"].value(), name, 0) : 0;
    if (limit < 0 || (limit > 0 && (affine.scale > 0 || category_of(*type) != Category::kInteger)))
      malformed("'{}' cannot have the index limit {}", name, limit);
    ports.push_back({std::string(name),
                     std::string(field<std::string_view>(port, "from", name)),
                     {*type, to_shape(sizes)},
                     affine,
                     limit});
  }
  return ports;
}

void read_parts(const fs::path& path, bool may_list, List<Part>& parts) try {
  simdjson::dom::parser parser;
  JsonElement root;
  if (parser.parse(os::read_text(path)).get(root) != simdjson::SUCCESS || !root.is_object())
    malformed("it is no JSON object");
  const auto add = [&](JsonElement part, const fs::path& payload) {
    parts.push_back({payload, std::string(field<std::string_view>(part, "target")),
                     read_ports(part, "inputs"), read_ports(part, "outputs")});
    if (parts.back().outputs.empty()) malformed("a part has no outputs");
  };
  if (!may_list || root["parts"].error() != simdjson::SUCCESS)
    return add(root, fs::path(path).replace_extension());
  for (const JsonElement part : field<simdjson::dom::array>(root, "parts")) {
    const fs::path payload =
        path.parent_path() /
        to_path(part.is_string() ? std::string_view(part) : field<std::string_view>(part, "payload"));
    if (part.is_string()) {
      read_parts(fs::path(payload) += ".json", false, parts);
    } else {
      add(part, payload);
    }
  }
  if (parts.empty()) malformed("it lists no parts");
} catch (const Error& error) {
  fail(error.kind(), "{}: {}", to_utf8(path), error.what());
}

/// Floats go between the parts, and in and out, wherever a port has a scale.
class Chain {
 public:
  Chain(Graph& graph, const CompileOptions& options)
      : graph_(graph), options_(options), cursor_(graph, graph.body, graph.body.nodes.end(), nullptr) {}

  void add(const Part& part) {
    // A target of the same name lends its options.
    const auto given = std::ranges::find(options_.targets, part.target, &Target::name);
    const List<compiler::Accelerator> opened =
        open_targets({given != options_.targets.end() ? *given : Target::parse(part.target)});
    if (opened.empty()) malformed("the target of a part cannot be the CPU");
    const auto name_of = [](const Port& port) { return port.name; };
    const compiler::Payload payload = opened[0].backend->adopt(
        os::map_file(part.path), part.inputs.map(name_of), part.outputs.map(name_of));
    cursor_.origin =
        std::make_shared<Origin>(Origin{.node = to_utf8(part.path.filename()), .op = opened[0].name});
    const Values inputs = Values{constant(payload.bytes, {DType::kUint8, {payload.bytes.size()}})} +
                          part.inputs.map([&](const Port& port) { return feed(port, part); });
    const auto link = [](const Port& port) {
      return ir::Partition::Link{.name = port.name, .affine = port.affine};
    };
    const Values results =
        add_node(kDelegate, inputs, part.outputs.map([](const Port& port) { return port.type; }),
                 {{steps::Delegation::kBackend, opened[0].backend->delegate()},
                  {steps::Delegation::kOptions, payload.options},
                  {kPartitionNumber, graph_.partitions.size()}})
            .results();
    graph_.partitions.push_back(
        {opened[0].name, part.inputs.map(link), part.outputs.map(link), {cursor_.origin}});
    for (int64_t i = 0; const Port& port : part.outputs) {
      const Value x = results[i++];
      unread_.push_back(named_[port.name] = port.affine.scale != 0
                                                ? dequantize(x, port.affine, Levels::all_of(x.dtype()))
                                                : x);
    }
  }

  void finish() {
    using namespace import::pt2;  // NOLINT(google-build-using-namespace)
    graph_.output_count = unread_.size();
    add_node(kYield, unread_, {});
    const auto tuple_of = [](int64_t count) { return Tree{"builtins.tuple", {}, List<Tree>(count)}; };
    const Archive trees{
        .arguments = {"builtins.tuple", {}, {tuple_of(graph_.input_names.size()), {"builtins.dict"}}},
        .results = unread_.size() == 1 ? Tree() : tuple_of(unread_.size())};
    const auto tensor = [](const std::string& name) {
      return import::pt2::Operand{.name = name, .is_tensor = true};
    };
    graph_.structure = describe_structure(trees, graph_.input_names.map(tensor),
                                          List<std::string>(unread_.size(), "output").map(tensor));
  }

 private:
  Value feed(const Port& port, const Part& part) {
    const Type type{port.affine.scale != 0 ? DType::kFloat32 : port.type.dtype, port.type.shape};
    if (!named_.contains(port.source)) {
      if (port.source != port.name)
        malformed("'{}' of {} is to come from '{}', which no earlier part has", port.name, to_utf8(part.path),
                  port.source);
      named_[port.name] = emit(kInput, {}, type, {{Source::kIndex, graph_.input_names.size()}});
      graph_.input_names.push_back(port.name);
      graph_.input_types.push_back(type);
    }
    const Value x = named_.at(port.source);
    if (x.type() != type)
      malformed("'{}' of {} is {}, but '{}' is {}", port.name, to_utf8(part.path), text_of(type), port.source,
                text_of(x.type()));
    std::erase(unread_, x);
    if (port.index_limit > 0) return convert(checked_index(to_index(x), port.index_limit), x.dtype());
    return port.affine.scale != 0 ? quantize(x, port.affine, Levels::all_of(port.type.dtype)) : x;
  }

  Graph& graph_;
  const CompileOptions& options_;
  Cursor cursor_;
  std::map<std::string, Value> named_;
  Values unread_;
};

}  // namespace

bool names_parts(const fs::path& path) {
  return ending_of(path) == ".json" || (host::is_bare(path) && fs::exists(fs::path(path) += ".json"));
}

void import_parts(const fs::path& path, const CompileOptions& options, Graph& graph) {
  List<compiler::Accelerator> none;
  if (!open_runtime(options, none)->abilities().is_loadable)
    unsupported("parts that are compiled already are only for Rushlight's own runtime");
  List<Part> parts;
  read_parts(ending_of(path) == ".json" ? path : fs::path(path) += ".json", true, parts);
  Chain chain(graph, options);
  for (const Part& part : parts) chain.add(part);
  chain.finish();
}

}  // namespace rushlight::driver

#include "import/pt2/archive.h"

#include <simdjson.h>

#include "io/archives/zip.h"

namespace rushlight::import::pt2 {
namespace {

using Json = simdjson::dom::element;
using Files = std::map<std::string, Bytes>;

constexpr int64_t kSchemaMajor = 8;
constexpr int64_t kStridedLayout = 7;

/// Keeps alive what its `root` points into.
struct Document {
  simdjson::dom::parser parser;
  Json root;

  explicit Document(std::string_view text) : root(parser.parse(text.data(), text.size())) {}
};

std::string text_of(Json json) { return std::string(std::string_view(json)); }

std::optional<Json> optional_field(Json object, std::string_view key) {
  Json found;
  if (object[key].get(found) != simdjson::SUCCESS || found.is_null()) return std::nullopt;
  return found;
}

std::string_view optional_text(Json object, std::string_view key) {
  const std::optional<Json> found = optional_field(object, key);
  return found ? std::string_view(*found) : std::string_view();
}

/// A union is an object with one field.
std::pair<std::string_view, Json> choice(Json json) {
  const simdjson::dom::object object = json;
  if (object.size() != 1)
    malformed("its graph holds an object with {} fields where one is expected", object.size());
  return {object.begin().key(), object.begin().value()};
}

template <class Read>
auto list_of(Json json, Read read) {
  List<decltype(read(json))> items;
  for (const Json item : json.get_array()) items.push_back(read(item));
  return items;
}

/// The archive numbers types in its own way.
std::optional<DType> read_dtype(int64_t number) {
  constexpr std::pair<int64_t, DType> kTypes[] = {
      {1, DType::kUint8},      {2, DType::kInt8},    {3, DType::kInt16},     {4, DType::kInt32},
      {5, DType::kInt64},      {6, DType::kFloat16}, {7, DType::kFloat32},   {8, DType::kFloat64},
      {10, DType::kComplex64}, {12, DType::kBool},   {13, DType::kBfloat16}, {28, DType::kUint16}};
  const auto* found = std::ranges::find(kTypes, number, &std::pair<int64_t, DType>::first);
  return found != std::end(kTypes) ? std::optional(found->second) : std::nullopt;
}

/// The number that PyTorch's kernels have for a value of one of the archive's enumerations.
int64_t as_aten_enum(std::string_view kind, int64_t number) {
  if (kind == "as_scalar_type") return read_dtype(number) ? static_cast<int64_t>(*read_dtype(number)) : -1;
  if (kind == "as_layout") return number == kStridedLayout ? 0 : -1;
  // Contiguous, the two of channels-last, and preserving.
  return kind == "as_memory_format" ? ir::Ints{-1, 0, 2, 3, 1}[number] : number;
}

RecordedSize read_size(Json json) {
  const auto [kind, content] = choice(json);
  if (kind != "as_expr")
    return {.example = content.is_int64() ? std::optional(int64_t(content)) : std::nullopt};
  const std::optional<Json> hint = optional_field(content, "hint");
  return {text_of(content["expr_str"]), hint ? read_size(*hint).example : std::nullopt};
}

RecordedTensor read_tensor(Json json) {
  return {int64_t(json["layout"]) == kStridedLayout ? read_dtype(json["dtype"]) : std::nullopt,
          list_of(json["sizes"], read_size), list_of(json["strides"], read_size),
          read_size(json["storage_offset"])};
}

double read_real(Json json) {
  if (!json.is_string()) return json;
  if (text_of(json) == "NaN") return ir::kNan;
  return text_of(json) == "Infinity" ? ir::kInfinity : -ir::kInfinity;
}

ExportedGraph read_graph(Json json);

Operand read_operand(std::string_view kind, Json content) {
  const auto number = [](const Number& value) { return Operand{.literal = {.number = value}}; };
  if (kind == "as_none") return {};
  if (kind == "as_tensor") return {.name = text_of(content["name"]), .is_tensor = true};
  if (kind == "as_name") return {.name = text_of(content)};
  if (kind == "as_bool") return number(Number::of_bool(bool(content)));
  if (kind == "as_float") return number(Number::of_real(read_real(content)));
  if (kind == "as_int" || kind == "as_scalar_type" || kind == "as_layout" || kind == "as_memory_format")
    return number(Number::of_integer(as_aten_enum(kind, int64_t(content))));
  if (kind == "as_complex")
    return {.literal = {.complex = std::pair(read_real(content["real"]), read_real(content["imag"]))}};
  if (kind == "as_string" || kind == "as_operator") return {.literal = {.text = text_of(content)}};
  if (kind == "as_device") return {.literal = {.text = text_of(content["type"])}};
  if (kind == "as_graph")
    return {.graph = std::make_shared<const ExportedGraph>(read_graph(content["graph"]))};
  if (kind == "as_sym_int" || kind == "as_sym_bool" || kind == "as_sym_float" ||
      kind == "as_optional_tensor") {
    Operand inner = read_operand(choice(content).first, choice(content).second);
    if (kind != "as_sym_int")
      inner.number_kind = kind == "as_sym_bool" ? Number::Kind::kBool : Number::Kind::kReal;
    return inner;
  }
  if (!kind.ends_with('s') || !content.is_array()) return {.unknown_kind = std::string(kind)};
  const std::string item_kind = kind.ends_with("_lists") ? std::string(kind.substr(0, kind.rfind('_'))) + "s"
                                                         : std::string(kind.substr(0, kind.size() - 1));
  return {.items = list_of(content, [&](Json item) { return read_operand(item_kind, item); })};
}

Operand read_operand(Json json) { return read_operand(choice(json).first, choice(json).second); }
List<Operand> read_operands(Json json) {
  return list_of(json, [](Json item) { return read_operand(item); });
}

ExportedNode read_node(Json json) {
  ExportedNode node;
  for (const Json input : json["inputs"].get_array()) {
    node.input_names.push_back(text_of(input["name"]));
    node.inputs.push_back(read_operand(input["arg"]));
  }
  for (const Operand& output : read_operands(json["outputs"])) {
    node.gives_list = output.items && node.outputs.empty();
    node.outputs = std::move(node.outputs) + output.flattened();
  }
  const Json metadata = json["metadata"];
  const std::string_view name = optional_text(json, "name");
  ir::Origin origin =
      make_origin(name.empty() && !node.outputs.empty() ? node.outputs[0].name : name, json["target"],
                  optional_text(metadata, "nn_module_stack"), optional_text(metadata, "stack_trace"));
  origin.sharing = aten::Table::get().sharing_of(origin.op, node.input_names);
  node.origin = std::make_shared<const ir::Origin>(std::move(origin));
  return node;
}

ExportedGraph read_graph(Json json) {
  ExportedGraph graph{read_operands(json["inputs"]), read_operands(json["outputs"]),
                      list_of(json["nodes"], read_node)};
  for (const auto [name, tensor] : json["tensor_values"].get_object())
    graph.tensors.emplace(name, read_tensor(tensor));
  for (const auto [name, number] : json["sym_int_values"].get_object())
    graph.numbers.emplace(name, read_size(number));
  return graph;
}

/// The keys of a dict or of a class. A dataclass lists them together with those of its fields that are None.
List<std::string> read_keys(Json node, Json module) {
  const Json context = node["context"];
  const auto as_json = [](Json key) { return simdjson::minify(key); };
  if (text_of(node["type"]) == "collections.namedtuple") {
    const std::optional<Json> fields = optional_field(module, "treespec_namedtuple_fields");
    return fields ? list_of((*fields)[std::string_view(context)]["field_names"], as_json)
                  : List<std::string>();
  }
  if (context.is_object()) {
    const std::optional<Json> keys = optional_field(context, "dict_context");
    return keys ? list_of(*keys, as_json) : List<std::string>();
  }
  if (!context.is_string() || !text_of(context).starts_with('[')) return {};
  const Document keys{std::string_view(context)};
  Json first;
  return list_of(keys.root.at(0).get(first) == simdjson::SUCCESS && first.is_array() ? first : keys.root,
                 as_json);
}

Tree read_tree(Json node, Json module) {
  if (node["type"].is_null()) return {};
  return {text_of(node["type"]), read_keys(node, module),
          list_of(node["children_spec"], [&](Json child) { return read_tree(child, module); })};
}

void read_call_structure(Json module, Archive& archive) {
  const Json signature = module["module_call_graph"].at(0)["signature"];
  archive.arguments = read_tree(Document(signature["in_spec"]).root.at(1), module);
  archive.results = read_tree(Document(signature["out_spec"]).root.at(1), module);
  if (const std::optional<Json> names = optional_field(signature, "forward_arg_names"))
    archive.argument_names = list_of(*names, text_of);
}

void read_signature(Json signature, Archive& archive) {
  for (const Json spec : signature["input_specs"].get_array()) {
    const auto [kind, content] = choice(spec);
    const bool is_weight = kind == "parameter" || kind == "buffer" || kind == "tensor_constant";
    if (kind == "custom_obj")
      unsupported(
          "it uses a torch.Generator or an object of a TorchScript class; for repeatable draws, leave the "
          "generator out and load the model with a seed");
    if (!is_weight && kind != "user_input" && kind != "constant_input")
      unsupported("it has an input of the kind '{}'", kind);
    archive.input_weights.push_back(is_weight ? text_of(content[std::string(kind) + "_name"]) : "");
  }
  const List<std::string> input_names =
      archive.graph.inputs.map([](const Operand& input) { return input.name; });
  for (const Json spec : signature["output_specs"].get_array()) {
    const auto [kind, content] = choice(spec);
    if (kind == "user_output") {
      archive.output_targets.push_back(-1);
      continue;
    }
    if (!kind.ends_with("_mutation"))
      unsupported("it has an output of the kind '{}'; Rushlight does not train", kind);
    const List<std::string>& names = kind == "user_input_mutation" ? input_names : archive.input_weights;
    const std::string target = text_of(content[std::string(kind.substr(0, kind.rfind('_'))) + "_name"]);
    archive.output_targets.push_back(names.index_of(target));
  }
}

/// Export ends the graph with a copy for each `self.buffer = value`. But the old tensor stays as it was, so
/// these become outputs, which are all read before any is written.
void find_reassignments(Archive& archive) {
  ExportedGraph& graph = archive.graph;
  while (!graph.nodes.empty()) {
    const ExportedNode& copy = graph.nodes.back();
    if (copy.origin->op != "aten.copy_.default" || !copy.origin->node.starts_with("copy__default")) return;
    const int64_t target =
        std::ranges::find(graph.inputs, copy.inputs[0].name, &Operand::name) - graph.inputs.begin();
    if (target == graph.inputs.size() || archive.input_weights[target].empty()) return;
    for (Operand& output : graph.outputs) {
      if (output.name == copy.outputs[0].name) output = copy.inputs[1];
    }
    graph.outputs.push_back(copy.inputs[1]);
    archive.output_targets.push_back(target);
    ++archive.reassigned;
    graph.nodes.pop_back();
  }
}

void read_weights(const Files& files, const std::string& folder, const std::string& model, Archive& archive) {
  const auto config = files.find(fmt::format("data/{0}/{1}_{0}_config.json", folder, model));
  if (config == files.end()) {
    if (folder == "constants") return;
    unsupported(
        "its weights are pickled, as older versions of PyTorch left them; export it again with 2.13 or "
        "newer");
  }
  const Document document(config->second.text());
  for (const auto [name, entry] : document.root["config"].get_object()) {
    const std::string path = fmt::format("data/{}/{}", folder, text_of(entry["path_name"]));
    const auto file = files.find(path);
    if (file == files.end()) malformed("it lacks {}, which holds '{}'", path, name);
    const bool pickled = entry["use_pickle"];
    archive.weights.emplace(
        name, Weight{path, "", file->second, pickled ? RecordedTensor() : read_tensor(entry["tensor_meta"]),
                     pickled});
  }
}

/// Export makes up the names of lifted tensors anew for each method, so any other name is better.
void name_storages(Archive& archive) {
  const auto is_made_up = [](const std::string& name) {
    return name.find("lifted_tensor_") != std::string::npos;
  };
  std::map<std::string, std::string> best;
  for (const auto& [name, weight] : archive.weights) {
    std::string& chosen = best[weight.file];
    if (chosen.empty() || is_made_up(chosen)) chosen = name;
  }
  for (auto& [name, weight] : archive.weights) weight.storage_name = best[weight.file];
}

Archive read_model(const Files& files, const std::string& name) {
  const Document document(files.at("models/" + name + ".json").text());
  const Json root = document.root;
  if (const int64_t major = root["schema_version"]["major"]; major != kSchemaMajor)
    unsupported("its schema has version {}, and Rushlight reads version {}", major, kSchemaMajor);
  const Json module = root["graph_module"];
  Archive archive{.graph = read_graph(module["graph"])};
  read_signature(module["signature"], archive);
  find_reassignments(archive);
  read_call_structure(module, archive);
  for (const char* folder : {"weights", "constants"}) read_weights(files, folder, name, archive);
  name_storages(archive);
  archive.is_in_eval_mode = files.contains("extra/rushlight-eval-mode");
  for (const auto [expression, range] : root["range_constraints"].get_object()) {
    const std::optional<Json> low = optional_field(range, "min_val");
    const std::optional<Json> high = optional_field(range, "max_val");
    archive.ranges.emplace(expression, std::pair(low && low->is_int64() ? int64_t(*low) : kInt64Min,
                                                 high && high->is_int64() ? int64_t(*high) : kInt64Max));
  }
  if (const std::optional<Json> guards = optional_field(root, "guards_code"))
    archive.guards = list_of(*guards, text_of);
  return archive;
}

}  // namespace

const RecordedTensor& ExportedGraph::tensor(const std::string& name) const {
  const auto found = tensors.find(name);
  if (found == tensors.end()) malformed("the type of '{}' is not recorded", name);
  return found->second;
}

Tree read_tree(std::string_view json) try {
  return read_tree(Document(json).root.at(1), Document("{}").root);
} catch (const simdjson::simdjson_error& error) {
  malformed("the structure of its arguments or results is damaged: {}", error.what());
}

Archive read_archive(const Bytes& file) {
  Files files;
  List<std::string> models;
  for (const auto& [path, content] : io::read_zip(file)) {
    const std::string name = path.substr(path.find('/') + 1);
    files[name] = content;
    constexpr std::string_view kFolder = "models/";
    if (name.starts_with(kFolder) && name.ends_with(".json"))
      models.push_back(name.substr(kFolder.size(), name.rfind('.') - kFolder.size()));
  }
  if (models.size() != 1)
    unsupported("it holds {} exported programs; save each method to a file of its own with torch.export.save",
                models.size());
  if (files.contains("byteorder") && files["byteorder"].text() != "little")
    unsupported("it was saved on a big-endian machine");
  try {
    return read_model(files, models[0]);
  } catch (const simdjson::simdjson_error& error) {
    malformed("its graph is damaged: {}", error.what());
  }
}

}  // namespace rushlight::import::pt2

#include "import/pt2/structure.h"

#include "base/json.h"
#include "base/text.h"
#include "import/pt2/symbols.h"

namespace rushlight::import::pt2 {
namespace {

struct Parameter {
  std::string name;
  bool is_keyword;
  const Tree* tree;
};

std::string unquoted(const std::string& key) {
  return key.starts_with('"') ? key.substr(1, key.size() - 2) : key;
}

List<Parameter> parameters_of(const Archive& archive) {
  List<Parameter> parameters;
  for (const Tree& tree : archive.arguments.children[0].children) {
    const int64_t position = parameters.size();
    const bool has_name = position < archive.argument_names.size();
    parameters.push_back(
        {has_name ? archive.argument_names[position] : fmt::format("args_{}", position), false, &tree});
  }
  const Tree& keywords = archive.arguments.children[1];
  for (int64_t i = 0; i < keywords.children.size(); ++i)
    parameters.push_back({unquoted(keywords.keys[i]), true, &keywords.children[i]});
  return parameters;
}

class TreeWriter {
 public:
  explicit TreeWriter(const List<Operand>& leaves, std::map<std::string, ir::Ints> layouts = {})
      : leaves_(leaves), layouts_(std::move(layouts)) {}

  std::string write(const Tree& tree) {
    if (tree.type.empty()) return write(leaves_[next_leaf_++]);
    const std::string items = join(tree.children, ", ", [this](const Tree& child) { return write(child); });
    const bool has_keys =
        tree.keys.size() == tree.children.size() && (!tree.keys.empty() || tree.type.ends_with("dict"));
    if (!has_keys)
      return fmt::format(R"({{"{}": [{}]}})", tree.type == "builtins.list" ? "list" : "tuple", items);
    return fmt::format(R"({{"{}": [{}], "keys": [{}]}})",
                       tree.type == "collections.namedtuple" ? "tuple" : "dict", items, join(tree.keys));
  }

 private:
  std::string write(const Operand& leaf) {
    constexpr std::string_view kNumberNames[] = {"bool", "int", "float"};
    if (layouts_.contains(leaf.name))
      return fmt::format(R"({{"tensor": {}, "order": [{}]}})", next_port_++, join(layouts_.at(leaf.name)));
    if (!leaf.name.empty())
      return fmt::format(R"({{"{}": {}}})",
                         leaf.is_tensor ? "tensor" : kNumberNames[static_cast<int>(leaf.number_kind)],
                         next_port_++);
    if (leaf.literal.text) return fmt::format(R"({{"fixed": {}}})", json_string(*leaf.literal.text));
    if (!leaf.literal.number) return R"({"fixed": null})";
    const Number& number = *leaf.literal.number;
    // JSON has no infinity, and does not tell 1.0 from 1.
    if (number.kind == Number::Kind::kReal)
      return fmt::format(R"({{"fixed_float": "{}"}})", number.constant());
    if (number.kind == Number::Kind::kBool) return fmt::format(R"({{"fixed": {}}})", number.size != 0);
    return fmt::format(R"({{"fixed": {}}})", number.size.text());
  }

  const List<Operand>& leaves_;
  std::map<std::string, ir::Ints> layouts_;
  int64_t next_leaf_ = 0;
  int64_t next_port_ = 0;
};

/// The words of a path such as `['x'][0].y`, joined as export joins them in names: `x_0_y`.
std::string flat_name(std::string_view path) {
  std::string spaced(path);
  std::ranges::replace_if(
      spaced, [](unsigned char letter) { return std::isalnum(letter) == 0; }, ' ');
  return join(split(spaced, " "), "_");
}

void list_leaves(const Tree& tree, const std::string& path, List<std::string>& names) {
  if (tree.type.empty()) names.push_back(flat_name(path));
  for (int64_t i = 0; i < tree.children.size(); ++i) {
    list_leaves(tree.children[i], path + " " + (i < tree.keys.size() ? tree.keys[i] : std::to_string(i)),
                names);
  }
}

}  // namespace

std::string describe_structure(const Archive& archive, const List<Operand>& inputs,
                               const List<Operand>& outputs) {
  TreeWriter writer(inputs, find_fixed_layouts(archive));
  const std::string parameters = join(parameters_of(archive), ", ", [&](const Parameter& parameter) {
    return fmt::format(R"({{"name": {}, "keyword": {}, "value": {}}})", json_string(parameter.name),
                       parameter.is_keyword, writer.write(*parameter.tree));
  });
  return fmt::format(R"({{"parameters": [{}], "result": {}}})", parameters,
                     TreeWriter(outputs).write(archive.results));
}

void require_guards(const Archive& archive, const List<aten::Argument>& arguments) {
  // A guard may reach an input by its parameter, through `*args` or `**kwargs`, or by its place among all.
  List<std::string> by_name;
  List<std::string> by_place;
  for (const Parameter& parameter : parameters_of(archive))
    list_leaves(*parameter.tree, parameter.name, by_name);
  list_leaves(archive.arguments.children[0], "args", by_place);
  std::map<std::string, int64_t> positions;
  for (int64_t i = 0; i < by_name.size(); ++i) positions.emplace(by_name[i], i);
  for (int64_t i = 0; i < by_name.size(); ++i)
    positions.insert({{"kwargs_" + by_name[i], i}, {fmt::format("flat_args_{}", i), i}});
  for (int64_t i = 0; i < by_place.size(); ++i) positions.emplace(by_place[i], i);

  const auto resolve = [&](std::string_view reference) {
    constexpr std::string_view kSize = ".size()[";
    const size_t size = std::min(reference.rfind(kSize), reference.size());
    const auto found = positions.find(flat_name(reference.substr(1, size - 1)));
    if (found == positions.end()) unsupported("a guard names {}, which is no input", reference);
    const aten::Argument& argument = arguments[found->second];
    if (size == reference.size()) return argument.number.value_or(Number());
    return Number::of_integer(
        argument.tensor.size(std::strtoll(&reference[size + kSize.size()], nullptr, 10)));
  };
  for (const std::string& guard : archive.guards) {
    // Where strides matter, the structure says so.
    if (guard.starts_with(kLayoutGuard) || guard.find(".stride()") != std::string::npos ||
        guard.find(".storage_offset()") != std::string::npos)
      continue;
    require(evaluate(guard, resolve).integer(), "the model was exported for inputs where " + guard);
  }
}

}  // namespace rushlight::import::pt2

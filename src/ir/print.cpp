// The graph as text, for dumps and tests.

#include <unordered_map>

#include "base/json.h"
#include "base/text.h"
#include "ir/ops.h"

namespace rushlight::ir {
namespace {

std::string text_of(const Attribute& attribute) {
  if (!attribute.reals.empty())
    return join(attribute.reals, ",", [](double x) { return fmt::format("{}", x); });
  if (!attribute.text.empty()) return json_string(attribute.text);
  return attribute.integers.size() == 1 ? attribute.integers[0].text() : ir::text_of(attribute.integers);
}

class Printer {
 public:
  std::string print(const Block& block, const std::string& indent) {
    std::string text;
    for (const Node& node : block.nodes) {
      text += indent + line(node) + "\n";
      for (const Block& inner : node.blocks)
        text += indent + "{\n" + print(inner, indent + "  ") + indent + "}\n";
    }
    return text;
  }

 private:
  std::string name(Value value) const {
    if (!value) return "none";
    if (const std::optional<double> literal = value.rank() == 0 ? literal_of(value) : std::nullopt)
      return value.dtype() == DType::kFloat32 ? fmt::format("{}", static_cast<float>(*literal))
                                              : fmt::format("{}", *literal);
    const size_t number = numbers_.at(&value.node());
    return value.node().outputs.size() == 1 ? fmt::format("%{}", number)
                                            : fmt::format("%{}.{}", number, value.index());
  }

  std::string line(const Node& node) {
    const size_t number = numbers_.emplace(&node, numbers_.size()).first->second;
    List<std::string> arguments = node.inputs.map([&](Value input) { return name(input); });
    for (const auto& [key, attribute] : node.attributes.by_name)
      arguments.push_back(key + "=" + text_of(attribute));
    std::string text = fmt::format("{}({})", node.primitive->name, join(arguments));
    if (!node.outputs.empty()) {
      text = fmt::format("%{}: {} = {}", number,
                         join(node.outputs, ", ", [](const Type& type) { return ir::text_of(type); }), text);
    }
    return node.origin ? fmt::format("{}  # {} {}", text, node.origin->node, node.origin->source) : text;
  }

  std::unordered_map<const Node*, size_t> numbers_;
};

}  // namespace

std::string text_of(const Type& type) { return std::string(name_of(type.dtype)) + text_of(type.shape); }

std::string place_of(const Origin& origin) {
  return fmt::format("node '{}'{}{}", origin.node,
                     origin.module_path.empty() ? "" : " in module '" + origin.module_path + "'",
                     origin.source.empty() ? "" : " at " + origin.source);
}

std::string text_of(const Graph& graph) {
  return "method " + graph.name + "\n" + Printer().print(graph.body, "  ");
}

}  // namespace rushlight::ir

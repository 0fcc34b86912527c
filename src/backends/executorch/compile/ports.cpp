#include "backends/executorch/compile/code.h"
#include "base/json_fields.h"

namespace rushlight::executorch {
namespace {

int32_t fixed_value(JsonElement value, Code& code) {
  if (value.is_null()) return code.none();
  if (value.is_string()) return code.text(value.get_c_str());
  return value.is_bool() ? code.truth(bool(value)) : code.variable(int64_t(value));
}

/// An input that is a number cannot vary, so it stays a tensor.
Indices leaves(JsonElement tree, const Indices& ports, Code& code, bool are_outputs) {
  const auto [kind, content] = *simdjson::dom::object(tree).begin();
  if (kind == "fixed") return {fixed_value(content, code)};
  if (kind == "fixed_float") return {code.real(std::strtod(content.get_c_str(), nullptr))};
  if (content.is_array()) {
    Indices all;
    for (const JsonElement child : content) all = std::move(all) + leaves(child, ports, code, are_outputs);
    return all;
  }
  const int32_t port = ports[int64_t(content)];
  if (kind == "tensor" || !are_outputs) return {port};
  const int32_t number = code.variable();
  code.call("aten::_local_scalar_dense", {port, number});
  return {number};
}

}  // namespace

Indices all_inputs(const std::string& structure, const Indices& ports, Code& code) {
  simdjson::dom::parser parser;
  Indices all;
  for (const JsonElement parameter : parser.parse(structure)["parameters"])
    all = std::move(all) + leaves(parameter["value"], ports, code, false);
  return all;
}

Indices all_outputs(const std::string& structure, const Indices& ports, Code& code) {
  simdjson::dom::parser parser;
  return leaves(parser.parse(structure)["result"], ports, code, true);
}

}  // namespace rushlight::executorch

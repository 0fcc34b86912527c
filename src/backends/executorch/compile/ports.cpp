#include "backends/executorch/compile/ports.h"

#include <simdjson.h>

namespace rushlight::executorch {
namespace {

using Json = simdjson::dom::element;
using Indices = ir::List<int32_t>;

int32_t fixed_value(Json value, Code& code) {
  if (value.is_null()) return code.add(pte::Content::Null, pte::CreateOpaque(code.builder));
  if (value.is_string())
    return code.add(pte::Content::Text, pte::CreateTextDirect(code.builder, value.get_c_str()));
  return value.is_bool() ? code.truth(bool(value)) : code.variable(int64_t(value));
}

/// An input that is a number cannot vary, so it stays a tensor.
Indices leaves(Json tree, const Indices& ports, Code& code, bool are_outputs) {
  const auto [kind, content] = *simdjson::dom::object(tree).begin();
  if (kind == "fixed") return {fixed_value(content, code)};
  if (kind == "fixed_float")
    return {code.add(pte::Content::Real,
                     pte::CreateReal(code.builder, std::strtod(content.get_c_str(), nullptr)))};
  if (content.is_array()) {
    Indices all;
    for (const Json child : content) all = std::move(all) + leaves(child, ports, code, are_outputs);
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
  for (const Json parameter : parser.parse(structure)["parameters"])
    all = std::move(all) + leaves(parameter["value"], ports, code, false);
  return all;
}

Indices all_outputs(const std::string& structure, const Indices& ports, Code& code) {
  simdjson::dom::parser parser;
  return leaves(parser.parse(structure)["result"], ports, code, true);
}

}  // namespace rushlight::executorch

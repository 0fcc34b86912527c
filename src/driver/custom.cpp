#include "driver/custom.h"

#include "backends/cpu/backend.h"
#include "backends/vulkan/compile/backend.h"
#include "base/paths.h"
#include "base/text.h"
#include "compiler/options.h"
#include "driver/targets.h"

#include "ir/ops.h"

namespace rushlight {
namespace {

const ir::Node* find_custom(const ir::Graph& method) {
  const ir::Node* found = nullptr;
  for_each_node(method.body, [&](const ir::Node& node) {
    if (found == nullptr && node.is(ir::kTosaCustom)) found = &node;
  });
  return found;
}

}  // namespace

Shader Shader::parse(std::string_view text) {
  const Target parts = Target::parse(text);
  compiler::Options options("the shader " + parts.name, parts.options);
  Shader shader{.path = to_path(parts.name)};
  shader.entry_point = options.text("entry_point").value_or(shader.entry_point);
  for (const auto& [name, list] :
       {std::pair("filter", &shader.filter), std::pair("address_mode", &shader.address_mode),
        std::pair("border_color", &shader.border_color)}) {
    const std::string given = options.text(name).value_or(list->front());
    const std::vector<std::string_view> entries = split(given, "+");
    list->assign(entries.begin(), entries.end());
  }
  options.refuse_others();
  return shader;
}

std::map<std::string, std::string> driver::kernel_names(const CompileOptions& options) {
  std::map<std::string, std::string> names = options.custom_ops;
  for (const auto& [op, shader] : options.shaders) {
    if (!names.emplace(op, op).second)
      fail(ErrorKind::kInput, "{} has both a kernel and a shader; give it one", op);
  }
  return names;
}

void driver::refuse_unused_overrides(const std::list<ir::Graph>& methods, const CompileOptions& options) {
  for (const auto& entry : kernel_names(options)) {
    const std::string& op = entry.first;
    bool is_used = !op.starts_with("aten.") && op.find('.') != std::string::npos;
    for (const ir::Graph& method : methods) {
      for_each_node(method.body, [&](const ir::Node& node) {
        is_used =
            is_used || (node.origin && (node.origin->op == op || node.origin->op.starts_with(op + ".")));
      });
    }
    if (!is_used)
      fail(
          ErrorKind::kInput,
          "custom_ops names '{}', which the model does not call; a name is one such as aten.gelu or my.scale",
          op);
  }
}

compiler::StandIns driver::stand_ins() {
  const auto place = [](ir::Graph& method) {
    if (find_custom(method) == nullptr) return;
    compiler::partition(method,
                        open_targets({{std::string(vulkan::kTargets.prefix), {{"only_shaders", "true"}}}}),
                        [](auto...) {});
    refuse_unplaced(method);
  };
  return {place, [](std::list<ir::Graph>& methods) { cpu::lower(methods); }, {&vulkan_delegate()}};
}

void driver::refuse_unplaced(const ir::Graph& method) {
  const ir::Node* node = find_custom(method);
  if (node == nullptr) return;
  const auto note = std::ranges::find(method.cpu_calls, node->origin, &ir::Note::origin);
  unsupported("the CPU cannot run {} ({}), and {}", node->get(ir::TosaCustom::kName),
              node->origin ? place_of(*node->origin) : "of a pass",
              note != method.cpu_calls.end() ? "no target takes it: " + note->text
                                             : "it has no other target; choose vgf or vulkan");
}

}  // namespace rushlight

#include "compiler/passes/passes.h"
#include "ir/ops.h"

namespace rushlight::compiler {

void find_state(std::list<ir::Graph>& methods) {
  std::map<std::string, const ir::Node*> written;
  for (const ir::Graph& method : methods) {
    const ir::Values& results = method.body.results();
    for (int64_t i = method.output_count; i < results.size(); i += 2) {
      const ir::Node& source = results[i].node();
      if (source.is(ir::kConstant)) written.emplace(source.get(ir::Source::kName), &source);
    }
  }
  for (ir::Graph& method : methods) {
    for (ir::Node& node : method.body.nodes) {
      const auto first = node.is(ir::kConstant) && node.has(ir::Source::kName)
                             ? written.find(node.get(ir::Source::kName))
                             : written.end();
      if (first == written.end()) continue;
      if (node.outputs != first->second->outputs || node.data.text() != first->second->data.text()) {
        unsupported(
            "methods share state by its name, but '{}' starts with other values in method '{}'; export all "
            "methods from one module with no call in between, or rename the buffer",
            first->first, method.name);
      }
      node.primitive = &ir::kState;
    }
    for_each_node(method.body, ir::refresh_static);
  }
}

}  // namespace rushlight::compiler

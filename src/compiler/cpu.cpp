#include "compiler/integer/integer.h"
#include "compiler/passes.h"
#include "ir/call.h"
#include "ir/ops.h"

namespace rushlight::compiler {

void lower_for_cpu(ir::Graph& graph, const std::function<void(std::string_view)>& finish_stage,
                   DType precision) {
  const ir::List<ir::Rule> decompose{decomposition()};
  rewrite(graph, recognitions() + simplifications());
  if (finish_stage) finish_stage("simplified");
  choose_integer_kernels(graph);
  rewrite(graph, simplifications() + decompose);
  rewrite(graph, ir::List<ir::Rule>{depthwise_conversion()} + cpu_fusions({&ir::kConv, &ir::kMatmul}));
  if (finish_stage) finish_stage("fused");
  rewrite(graph, cpu_packing(precision) + decompose);
  rewrite(graph, {normalization_fusion()});
  rewrite(graph, cpu_chains());
  rewrite(graph, {elementwise_runs()});
  // Native kernels take their arguments by name.
  for_each_node(graph.body, [](ir::Node& node) { node.attributes.erase(std::string(ir::kCallForm)); });
}

}  // namespace rushlight::compiler

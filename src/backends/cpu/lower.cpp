#include <utility>

#include "backends/cpu/integer/integer.h"
#include "backends/cpu/language/language.h"
#include "compiler/passes/passes.h"
#include "ir/call.h"
#include "ir/ops.h"

namespace rushlight::compiler {
namespace {

/// A concatenation that starts with all the parts of an earlier one takes that one instead. Then each lies
/// inside the next, and a list that grows is not copied again and again.
void nest_concatenations(ir::Graph& graph) {
  std::map<const ir::Node*, std::pair<ir::Value, ir::Values>> latest_by_first_part;
  for_each_node(graph.body, [&](ir::Node& node) {
    if (!node.is(ir::kConcat) || node.is_static) return;
    const ir::Values parts = node.inputs;
    const auto [earlier, start] =
        std::exchange(latest_by_first_part[&parts[0].node()], {node.results()[0], parts});
    if (earlier && earlier.node().parent == node.parent &&
        earlier.node().integer("axis") == node.integer("axis") && start.size() < parts.size() &&
        std::equal(start.begin(), start.end(), parts.begin()))
      node.inputs = ir::Values{earlier} + parts.from(start.size());
  });
}

}  // namespace

void lower_for_cpu(ir::Graph& graph, const std::function<void(std::string_view)>& finish_stage,
                   DType precision) {
  const ir::List<ir::Rule> decompose{decomposition()};
  rewrite(graph, recognitions() + simplifications());
  if (finish_stage) finish_stage("simplified");
  choose_integer_kernels(graph);
  rewrite(graph,
          simplifications() + decompose + ir::List<ir::Rule>{rope_recognition(), position_narrowing()});
  rewrite(graph, block_fusions());
  rewrite(graph, ir::List<ir::Rule>{depthwise_conversion()} +
                     cpu_fusions({&ir::kConv, &ir::kMatmul, &kBlockMatmul}));
  merge_projections(graph);
  if (finish_stage) finish_stage("fused");
  rewrite(graph, cpu_packing(precision));
  share_tied_weights(graph);
  rewrite(graph, decompose + ir::List<ir::Rule>{normalization_fusion()});
  rewrite(graph, cpu_chains());
  rewrite(graph, {elementwise_fusion()});
  nest_concatenations(graph);
  // Native kernels take their arguments by name.
  for_each_node(graph.body, [](ir::Node& node) { node.attributes.erase(std::string(ir::kCallForm)); });
}

}  // namespace rushlight::compiler

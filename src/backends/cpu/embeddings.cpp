#include "compiler/passes/embeddings.h"

#include "backends/cpu/rules.h"
#include "backends/cpu/stored_weights.h"

namespace rushlight::cpu {

void store_embeddings(Graph& graph) {
  using Tie = StoredWeights::Tie;
  const compiler::TiedLayers layers = compiler::find_tied_layers(graph);
  if (layers.empty()) return;
  std::map<const Node*, Tie> ties;
  for (const auto& [embedding, layer] : layers)
    ties[embedding] = layer == nullptr                                            ? Tie::kNone
                      : compiler::is_dequantized(layer->inputs[steps::Layer::kX]) ? Tie::kIntegerLayer
                                                                                  : Tie::kFloatLayer;
  const auto store = [&](const Node& node) -> Values {
    const auto tie = ties.find(&node);
    if (tie == ties.end() || !compiler::looks_up_rows(node)) return {};
    const StoredWeights table(node.inputs[steps::Gather::kX],
                              compiler::is_embedding(node) ? precision_of(node) : Precision::kFloat32, {});
    if (tie->second == Tie::kNone && table.dtype() == DType::kFloat32) return {};
    const Value rows = table.look_up(compiler::rows_looked_up(node), tie->second);
    ties.erase(tie);
    return {rows};
  };
  rewrite(graph, {{"store an embedding", &kGather, store}});
}

}  // namespace rushlight::cpu

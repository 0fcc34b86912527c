#include "backends/cpu/backend.h"

#include <utility>

#include "backends/cpu/integer/integer.h"
#include "ir/call.h"

namespace rushlight::cpu {
namespace {

/// A concatenation that starts with all the parts of an earlier one takes that one instead. Then each lies
/// inside the next, and a list that grows is not copied again and again.
void nest_concatenations(Graph& graph) {
  std::map<const Node*, std::pair<Value, Values>> latest_by_first_part;
  for_each_node(graph.body, [&](Node& node) {
    if (!node.is(kConcat) || node.is_static) return;
    const Values parts = node.inputs;
    const auto [earlier, start] =
        std::exchange(latest_by_first_part[&parts[0].node()], {node.results()[0], parts});
    if (earlier && earlier.node().parent == node.parent && earlier.node().axis() == node.axis() &&
        start.size() < parts.size() && std::equal(start.begin(), start.end(), parts.begin()))
      node.inputs = Values{earlier} + parts.from(start.size());
  });
}

Values use_rope_step(const Node& node) {
  return {emit(kPrimitive<steps::Rope>, node.inputs, node.outputs[0])};
}

Values use_grid_sample_step(const Node& node) {
  const Value x = node.inputs[steps::GridSample::kX];
  if (x.dtype() != DType::kFloat32 || x.rank() != 4 || node.get(steps::GridSample::kMode) == "cubic")
    return {};
  return {emit(kPrimitive<steps::GridSample>, node.inputs, node.outputs[0], node.attributes)};
}

void lower_method(Graph& graph, const compiler::FinishStage& finish_stage) {
  using compiler::simplifications;
  using Rules = List<Rule>;
  const Rules decompose{{"use the RoPE step", &kRope, use_rope_step}, compiler::decomposition()};
  rewrite(graph, compiler::recognitions() + simplifications());
  finish_stage("simplified", graph);
  rewrite(graph, {dead_tap_removal(), projection_before_upsampling()});
  store_embeddings(graph);
  choose_integer_kernels(graph);
  rewrite(graph, simplifications() + own_recognitions() +
                     Rules{attention_fusion(),
                           recurrent_lowering(),
                           {"use the grid sampling step", &kGridSample, use_grid_sample_step}} +
                     decompose + Rules{compiler::rope_recognition(), expert_lowering()} +
                     last_token_slicing());
  rewrite(graph, block_fusions());
  rewrite(graph, Rules{depthwise_conversion()} + epilogue_fusions({&kConv, &kMatmul, &kBlockMatmul}));
  merge_projections(graph);
  finish_stage("fused", graph);
  rewrite(graph, packing());
  rewrite(graph, decompose + normalization_fusions());
  rewrite(graph, {narrow_image_turning(), compiler::permute_merging()});
  rewrite(graph, inverted_residual_fusions());
  fuse_elementwise(graph, {{{&kConv, steps::Conv::kFirstSide},
                            {&kPackedConv, steps::Conv::kFirstSide},
                            {&kMatmul, steps::Matmul::kFirstSide},
                            {&kPackedMatmul, steps::Matmul::kFirstSide}}});
  cut_into_strips(graph);
  nest_concatenations(graph);
  // Native kernels take their arguments by name.
  for_each_node(graph.body, [](Node& node) { node.attributes.by_name.erase(kCallForm); });
}

}  // namespace

void lower(std::list<Graph>& methods, DType cache, const compiler::FinishStage& finish_stage) {
  // An accelerator that lacks KV caches has left them spelled out.
  compiler::recognise_kv_caches(methods);
  lower_kv_caches(methods, cache);
  for (Graph& graph : methods) lower_method(graph, finish_stage);
}

}  // namespace rushlight::cpu

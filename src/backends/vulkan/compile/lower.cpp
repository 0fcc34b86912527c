#include "backends/vulkan/compile/lower.h"

#include "backends/cpu/integer/integer.h"
#include "backends/vulkan/compile/workload.h"
#include "backends/vulkan/run/steps.h"

namespace rushlight::vulkan {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

/// As an effect it is never folded, which the CPU would have to do.
constexpr Primitive kShader{"shader", Role::kEffect, &ShaderStep::kStep};

/// A conversion keeps its compact scales until the layers have seen it.
Values decompose_others(const Node& node) {
  return !is_conversion(node) && node.primitive->decompose != nullptr ? node.primitive->decompose(node)
                                                                      : Values();
}

Values use_shader_step(const Node& node) {
  const Bytes workload = write_workload(node);
  return add_node(kShader, Values{constant(workload, {DType::kUint8, {workload.size()}})} + node.inputs,
                  node.outputs)
      .results();
}

}  // namespace

// Most rules are the CPU's, since what saves work there saves it here.
void lower(Graph& partition) {
  using compiler::simplifications;
  using Rules = List<Rule>;
  rewrite(partition, compiler::recognitions() + simplifications());
  rewrite(partition, {cpu::dead_tap_removal(), cpu::projection_before_upsampling()});
  cpu::store_embeddings(partition);
  if (has_conversions(partition)) {
    const auto open_resizing = [](const Node& node) {
      return node.is(kConvTranspose) || node.is(kResize) || node.is(kPad) ? decompose_others(node) : Values();
    };
    rewrite(partition,
            cpu::sign_rules() + cpu::movement_rules() + Rules{{"decompose", nullptr, open_resizing}});
  }
  rewrite(partition, simplifications() + cpu::own_recognitions() + sequence_lowering() +
                         cpu::last_token_slicing() +
                         Rules{{"decompose", nullptr, decompose_others}, cpu::depthwise_conversion()});
  rewrite(partition, cpu::packing());
  rewrite(partition, weight_splitting());
  rewrite(partition, {layer_lowering(), {"run a shader", &kTosaCustom, use_shader_step}});
  rewrite(partition, {compiler::decomposition(), compiler::permute_merging()});
  fuse_elementwise(partition);
}

}  // namespace rushlight::vulkan

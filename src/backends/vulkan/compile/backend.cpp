#include "backends/vulkan/compile/backend.h"

#include "backends/vulkan/compile/lower.h"
#include "backends/vulkan/compile/payload.h"
#include "backends/vulkan/compile/workload.h"
#include "ir/control.h"
#include "rushlight/compiler.h"

namespace rushlight::vulkan {
namespace {

class Backend final : public compiler::Backend {
 public:
  std::string_view delegate() const override { return "vulkan"; }
  bool has_precisions() const override { return true; }
  bool has_sizes_and_state() const override { return true; }
  bool has_rope_and_kv_cache() const override { return true; }

  std::shared_ptr<const compiler::Backend> for_options(const CompileOptions& options) const override {
    const auto adapted = std::make_shared<Backend>();
    adapted->strips_ = options.strip;
    if (options.quantize) adapted->cache_ = compiler::cache_type(options.quantize->cache);
    return adapted;
  }

  compiler::TargetRules quantization() const override {
    compiler::TargetRules rules = compiler::TargetRules::of_cpu();
    rules.name = "vulkan";
    rules.limits_pairs = false;
    return rules;
  }

  void prepare(ir::Graph& method) const override {
    open_kv_caches(method, cache_);
    hold_wide_integers(method);
    // The CPU checks sizes, and that should not hold the rest of the call there.
    for_each_node(method.body, [](ir::Node& node) {
      if (node.is(ir::kCheck) && node.origin) node.origin = std::make_shared<ir::Origin>(*node.origin);
    });
  }

  void check(const ir::Graph& group) const override { check_kernels(group); }

  compiler::Payload compile(const ir::Graph& partition, const compiler::Dump& dump) const override {
    return {write_payload(partition, strips_, dump)};
  }

 private:
  bool strips_ = false;
  DType cache_ = DType::kFloat32;
};

std::shared_ptr<const compiler::Backend> open(const std::string& name, compiler::Options& options) {
  if (name != kTargets.prefix) return nullptr;
  return options.flag("only_shaders") ? open_only_shaders() : std::make_shared<Backend>();
}

}  // namespace

constexpr compiler::TargetFamily kTargets{"vulkan", open};

}  // namespace rushlight::vulkan

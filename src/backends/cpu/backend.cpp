#include "backends/cpu/backend.h"

#include "compiler/options.h"
#include "compiler/write/file.h"

namespace rushlight::cpu {
namespace {

class Runtime final : public compiler::Runtime {
 public:
  explicit Runtime(const CompileOptions& options)
      : cache_(options.quantize ? compiler::cache_type(options.quantize->cache) : DType::kFloat32),
        with_checksum_(options.checksum.value_or(true)) {}

  Abilities abilities() const override {
    return {.has_block_kernels = true,
            .has_rope_and_kv_cache = true,
            .computes_in_halves = true,
            .converts_arguments = true,
            .is_loadable = true};
  }

  void lower(std::list<ir::Graph>& methods, const compiler::FinishStage& finish_stage) const override {
    cpu::lower(methods, cache_, finish_stage);
  }

  Program::Contents write(const std::list<ir::Graph>& methods,
                          ir::List<compiler::Schedule>& schedules) const override {
    return Program(compiler::write_file(methods, schedules, with_checksum_)).contents();
  }

 private:
  DType cache_;
  bool with_checksum_;
};

}  // namespace

std::unique_ptr<compiler::Runtime> open_runtime(const CompileOptions& options,
                                                ir::List<compiler::Accelerator>& /*accelerators*/) {
  return std::make_unique<Runtime>(options);
}

std::optional<compiler::TargetRules> quantization_of(std::string_view target) {
  if (target != "cpu" && target != "cpu:aarch64") return std::nullopt;
  compiler::TargetRules rules = compiler::TargetRules::of_cpu();
  // Only x86's instructions saturate.
  rules.limits_pairs = target == "cpu";
  return rules;
}

}  // namespace rushlight::cpu

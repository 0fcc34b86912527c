#include "backends/ethos_u/compile/backend.h"

#include <filesystem>

#include "backends/tosa/compile/backend.h"
#include "base/nearest.h"
#include "base/paths.h"
#include "base/text.h"

namespace rushlight::ethos_u {
namespace {

struct Npu {
  std::string_view name;
  std::string_view macs;
  std::string_view specification;
  std::string_view system_config;
  std::string_view memory_mode;
};

constexpr Npu kNpus[] = {
    {"ethos-u55", "32 64 128 256", "TOSA-1.0+INT+int16+int4+u55", "Ethos_U55_High_End_Embedded",
     "Shared_Sram"},
    {"ethos-u65", "256 512", "TOSA-1.0+INT+int16+int4+u55", "Ethos_U65_High_End", "Dedicated_Sram_384KB"},
    {"ethos-u85", "128 256 512 1024 2048", "TOSA-1.0+INT+int16+int4", "Ethos_U85_SYS_DRAM_Mid", "Sram_Only"}};

const Npu& find_npu(std::string_view name) {
  std::vector<std::string> names;
  for (const Npu& npu : kNpus) {
    for (const std::string_view macs : split(npu.macs, " ")) {
      if (names.emplace_back(fmt::format("{}-{}", npu.name, macs)) == name) return npu;
    }
  }
  unsupported("{}", no_such("target", name, names));
}

class Backend final : public tosa::Backend {
 public:
  Backend(tosa::Specification specification, std::vector<std::string> arguments,
          std::optional<int64_t> cache_bytes)
      : tosa::Backend(std::move(specification)),
        arguments_(std::move(arguments)),
        cache_bytes_(cache_bytes) {}

  std::string_view delegate() const override { return "ethos-u"; }
  std::string_view executorch_delegate() const override { return "EthosUBackend"; }

  compiler::Payload compile(const ir::Graph& partition, const compiler::Dump& dump) const override {
    return run_vela(tosa::Backend::compile(partition, dump).bytes.text(), partition, arguments_, dump);
  }

  /// A blob has no names, and does not say how much fast scratch it uses.
  compiler::Payload adopt(const Bytes& bytes, const ir::List<std::string>& /*inputs*/,
                          const ir::List<std::string>& /*outputs*/) const override {
    return {bytes, cache_bytes_ ? std::to_string(*cache_bytes_) : ""};
  }

 private:
  std::vector<std::string> arguments_;
  std::optional<int64_t> cache_bytes_;
};

std::shared_ptr<const compiler::Backend> open(const std::string& name, compiler::Options& options) {
  const Npu& npu = find_npu(name);
  const std::optional<std::string> config = options.text("config");
  const std::string goal = options.text("optimise").value_or("Performance");
  if (goal != "Performance" && goal != "Size")
    fail(ErrorKind::kInput, "the option optimise of {} is '{}', but must be Performance or Size", name, goal);
  std::vector<std::string> arguments{
      "--accelerator-config=" + name,
      "--config=" + (config && !config->empty() ? to_utf8(std::filesystem::absolute(to_path(*config)))
                                                : "Arm/vela.ini"),
      "--system-config=" + options.text("system_config").value_or(std::string(npu.system_config)),
      "--memory-mode=" + options.text("memory_mode").value_or(std::string(npu.memory_mode)),
      "--optimise=" + goal};
  const std::optional<int64_t> cache_bytes = options.count("arena_cache_size");
  if (cache_bytes) arguments.push_back(fmt::format("--arena-cache-size={}", *cache_bytes));
  tosa::Specification specification = tosa::Specification::parse(npu.specification);
  specification.name = name;
  specification.has_custom = false;
  return std::make_shared<Backend>(std::move(specification), std::move(arguments), cache_bytes);
}

}  // namespace

constexpr compiler::TargetFamily kTargets{"ethos-u", open};

}  // namespace rushlight::ethos_u

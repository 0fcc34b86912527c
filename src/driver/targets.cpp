#include "driver/targets.h"

#include "backends/ethos_u/compile/backend.h"
#include "backends/qnn/compile/backend.h"
#include "backends/tosa/compile/backend.h"
#include "backends/vgf/compile/backend.h"
#include "backends/vulkan/compile/backend.h"
#include "base/text.h"
#include "compiler/options.h"

namespace rushlight {
namespace {

constexpr std::string_view kArmCpu = "cpu:aarch64";

bool is_cpu(const Target& target) {
  return !target.backend && (target.name == "cpu" || target.name == kArmCpu);
}

std::shared_ptr<const compiler::Backend> open_backend(const Target& target, compiler::Options& options,
                                                      bool is_for_executorch) {
  constexpr std::string_view kTosa = "tosa:";
  constexpr std::string_view kQnn = "qnn:";
  if (target.backend) return target.backend;
  if (target.name.starts_with(kTosa))
    return std::make_shared<tosa::Backend>(tosa::Specification::parse(target.name.substr(kTosa.size())));
  if (target.name.starts_with("ethos-u")) return ethos_u::make_backend(target.name, options);
  if (target.name.starts_with(kQnn))
    return qnn::make_backend(target.name.substr(kQnn.size()), options, is_for_executorch);
  if (target.name == "vgf") return vgf::make_backend();
  if (target.name == "vulkan") return vulkan::make_backend();
  unsupported(
      "there is no target '{}'; choose 'cpu', 'cpu:aarch64', 'vgf', 'vulkan', or one such as 'qnn:SM8650', "
      "'tosa:TOSA-1.0+INT' or 'ethos-u55-128'",
      target.name);
}

/// Such as "1x16+4x16".
ir::List<ir::Ints> read_sizes(const Target& target, compiler::Options& options) {
  const std::string text = options.text("sizes").value_or("");
  ir::List<ir::Ints> sets;
  for (const std::string_view set : split(text, "+")) {
    sets.emplace_back();
    for (const std::string_view size : split(set, "x"))
      sets.back().push_back(
          compiler::Options(target.name, {{"sizes", std::string(size)}}).count("sizes").value_or(0));
  }
  return sets;
}

}  // namespace

Target Target::parse(std::string_view text) {
  const size_t comma = std::min(text.find(','), text.size());
  Target target{std::string(text.substr(0, comma))};
  for (const std::string_view option : split(text.substr(comma), ",")) {
    const size_t mark = option.find('=');
    target.options[std::string(option.substr(0, mark))] =
        mark != std::string_view::npos ? option.substr(mark + 1) : "true";
  }
  return target;
}

std::vector<const Delegate*> builtin_delegates() {
  return {&ethos_u_delegate(), &qnn_delegate(), &tosa_delegate(), &vgf_delegate(), &vulkan_delegate()};
}

ir::List<compiler::Accelerator> driver::open_targets(const std::vector<Target>& targets,
                                                     bool is_for_executorch) {
  ir::List<compiler::Accelerator> accelerators;
  for (const Target& target : targets) {
    compiler::Options options(target.name, target.options);
    if (!is_cpu(target)) {
      accelerators.push_back({target.name, open_backend(target, options, is_for_executorch),
                              options.count("shards").value_or(1), options.flag("channels_last"),
                              read_sizes(target, options)});
      const std::string accepted = options.text("accepts").value_or("");
      for (const std::string_view kernel : split(accepted, "+"))
        accelerators.back().accepts.emplace_back(kernel);
    } else if (&target != &targets.back()) {
      fail(ErrorKind::kInput, "the CPU takes everything, so it must be the last target");
    }
    options.refuse_others();
  }
  return accelerators;
}

compiler::TargetRules driver::quantization_of(const std::vector<Target>& targets,
                                              const ir::List<compiler::Accelerator>& accelerators) {
  for (const compiler::Accelerator& accelerator : accelerators) {
    compiler::TargetRules rules = accelerator.backend->quantization();
    // A CPU that the user lists is a target like any other.
    rules.has_floats = is_cpu(targets.back()) || std::ranges::any_of(accelerators, [](const auto& each) {
                         return each.backend->has_floats();
                       });
    if (!rules.formats.empty() || &accelerator == &accelerators.back()) return rules;
  }
  compiler::TargetRules rules = compiler::TargetRules::of_cpu();
  // Only x86's instructions saturate.
  if (!targets.empty() && targets.back().name == kArmCpu) rules.limits_pairs = false;
  return rules;
}

std::optional<DType> driver::float_type(std::string_view name) {
  if (name == "float32" || name == "fp32") return DType::kFloat32;
  return name == "float16" || name == "fp16" ? std::optional(DType::kFloat16) : std::nullopt;
}

}  // namespace rushlight

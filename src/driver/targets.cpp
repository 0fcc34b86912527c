#include "driver/targets.h"

#include "backends/cpu/backend.h"
#include "backends/ethos_u/compile/backend.h"
#include "backends/executorch/compile/backend.h"
#include "backends/qnn/compile/backend.h"
#include "backends/tosa/compile/backend.h"
#include "backends/vgf/compile/backend.h"
#include "backends/vulkan/compile/backend.h"
#include "base/letter_case.h"
#include "base/nearest.h"
#include "base/text.h"

namespace rushlight {
namespace {

constexpr const compiler::TargetFamily* kAccelerators[] = {
    &ethos_u::kTargets, &qnn::kTargets, &tosa::kTargets, &vgf::kTargets, &vulkan::kTargets};

constexpr std::pair<std::string_view, decltype(&cpu::open_runtime)> kRuntimes[] = {
    {"rushlight", cpu::open_runtime}, {"executorch", executorch::open_runtime}};

bool is_cpu(const Target& target) { return !target.backend && cpu::quantization_of(target.name); }

std::shared_ptr<const compiler::Backend> open_backend(const Target& target, compiler::Options& options) {
  if (target.backend) return target.backend;
  for (const compiler::TargetFamily* family : kAccelerators) {
    if (!target.name.starts_with(family->prefix)) continue;
    if (auto backend = family->open(target.name, options)) return backend;
  }
  constexpr std::string_view kExamples[] = {"cpu",        "cpu:aarch64",       "vgf",          "vulkan",
                                            "qnn:SM8650", "tosa:TOSA-1.0+INT", "ethos-u55-128"};
  unsupported("there is no target '{}'; choose one such as {}{}", target.name, join(kExamples),
              did_you_mean(target.name, kExamples));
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

std::string driver::usual_name(const std::string& target) {
  std::string name = lower_case(target);
  for (const compiler::TargetFamily* family : kAccelerators) {
    if (family->respell != nullptr && name.starts_with(family->prefix))
      return std::string(family->prefix) + family->respell(name.substr(family->prefix.size()));
  }
  return name;
}

std::unique_ptr<compiler::Runtime> driver::open_runtime(const CompileOptions& options,
                                                        ir::List<compiler::Accelerator>& accelerators) {
  for (const auto& [name, open] : kRuntimes) {
    if (name == options.runtime) return open(options, accelerators);
  }
  fail(ErrorKind::kInput, "{}",
       no_such("runtime", options.runtime,
               names_in(kRuntimes, [](const auto& entry) { return entry.first; })));
}

ir::List<compiler::Accelerator> driver::open_targets(const std::vector<Target>& targets) {
  ir::List<compiler::Accelerator> accelerators;
  for (const Target& target : targets) {
    compiler::Options options(target.name, target.options);
    if (!is_cpu(target)) {
      accelerators.push_back({target.name, open_backend(target, options), options.count("shards").value_or(1),
                              options.flag("channels_last"), read_sizes(target, options)});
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
  return targets.empty() ? compiler::TargetRules::of_cpu()
                         : cpu::quantization_of(targets.back().name).value();
}

}  // namespace rushlight

#include "backends/vgf/compile/backend.h"

#include "backends/tosa/compile/backend.h"
#include "backends/vgf/run/decode.h"
#include "backends/vulkan/compile/dispatch.h"
#include "base/text.h"
#include "ir/ops.h"
#include "os/files.h"
#include "process/tools.h"

namespace rushlight::vgf {
namespace {

constexpr process::Tool kConverter{"model-converter", "vgf"};

tosa::Specification specification() {
  tosa::Specification specification = tosa::Specification::parse("TOSA-1.0+FP+INT+int16+int4");
  specification.name = "vgf";
  return specification;
}

/// The first error in the converter's output, which has whole graphs too.
std::string reason_in(std::string_view output) {
  constexpr size_t kLongest = 400;
  for (const std::string_view line : split(output, "\n")) {
    if (line.find("error") != std::string_view::npos) return std::string(line.substr(0, kLongest));
  }
  return std::string(output.substr(output.size() - std::min(output.size(), kLongest)));
}

/// Ports are bound by position, so a name in another's place would get that one's tensor.
void check_order(std::string_view role, const ir::List<std::string>& given,
                 const std::vector<std::string>& own) {
  for (int64_t i = 0; i < given.size(); ++i) {
    const int64_t place = std::ranges::find(own, given[i]) - own.begin();
    if (place != i && place < std::ssize(own))
      fail(ErrorKind::kInput, "'{}' is {} {} of the VGF file, but is listed as {} {}; list them as {}",
           given[i], role, place, role, i, join(own));
  }
}

class Backend final : public tosa::Backend {
 public:
  Backend() : tosa::Backend(specification()) {}

  std::string_view delegate() const override { return "vgf"; }
  std::string_view executorch_delegate() const override { return "VgfBackend"; }

  void check(const ir::Graph& group) const override {
    for (const ir::Node& node : group.body.nodes) {
      if (node.is(ir::kTosaCustom)) vulkan::Dispatch::of(node);
    }
    tosa::Backend::check(group);
  }

  compiler::Payload compile(const ir::Graph& partition, const compiler::Dump& dump) const override {
    const process::Workspace workspace;
    os::write_file(workspace / "graph.tosa", tosa::Backend::compile(partition, dump).bytes.text());
    const auto [status, output] = workspace.run(kConverter, {"-i", "graph.tosa", "-o", "graph.vgf"});
    if (status != 0)
      unsupported("Arm's model converter failed with status {}: {}", status, reason_in(output));
    const Bytes file = os::map_file(workspace / "graph.vgf");
    dump("vgf", file.text());
    if (has_decoder()) {
      for (int64_t number = 0; const vulkan::Segment& segment : decode(file.span).segments)
        dump(fmt::format("{}.spv", number++), Bytes{segment.code}.text());
    }
    return {file};
  }

  compiler::Payload adopt(const Bytes& bytes, const ir::List<std::string>& inputs,
                          const ir::List<std::string>& outputs) const override {
    if (has_decoder()) {
      const vulkan::Workload workload = decode(bytes.span);
      check_order("input", inputs, workload.input_names);
      check_order("output", outputs, workload.output_names);
    }
    return {bytes};
  }
};

std::shared_ptr<const compiler::Backend> open(const std::string& name, compiler::Options& /*options*/) {
  return name == kTargets.prefix ? std::make_shared<Backend>() : nullptr;
}

}  // namespace

constexpr compiler::TargetFamily kTargets{"vgf", open};

}  // namespace rushlight::vgf

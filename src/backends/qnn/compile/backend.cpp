#include "backends/qnn/compile/backend.h"

#include "backends/qnn/compile/lowering.h"
#include "backends/qnn/compile/prepare.h"
#include "backends/qnn/compile/soc.h"
#include "base/letter_case.h"
#include "base/nearest.h"
#include "base/text.h"
#include "os/files.h"
#include "process/tools.h"

namespace rushlight::qnn {
namespace {

using compiler::Payload;

constexpr process::Tool kCompiler{"rushlight-qnn"};

const Soc& find_soc(std::string_view name) {
  const Soc* found = std::ranges::find(kSocs, name, &Soc::name);
  if (found == std::end(kSocs)) unsupported("{}", no_such("SoC", name, names_in(kSocs, &Soc::name)));
  return *found;
}

/// The last lines of the compiler's log, without their colours, times and source locations.
std::string reason_in(std::string_view output) {
  constexpr size_t kMostLines = 3;
  constexpr size_t kLongest = 300;
  std::vector<std::string_view> lines = split(output, "\n");
  std::erase_if(lines,
                [](std::string_view line) { return line.find("LIBNATIVE") != std::string_view::npos; });
  return join(std::span(lines).last(std::min(lines.size(), kMostLines)), "; ", [&](std::string_view line) {
    if (line.starts_with('\x1b')) line = line.substr(std::min(line.find("] "), line.size() - 2) + 2);
    return line.substr(0, std::min(line.find('\x1b'), kLongest));
  });
}

class Backend final : public compiler::Backend {
 public:
  Backend(const Soc& soc, compiler::Options& options)
      : soc_(soc),
        common_{.settings = settings_for(soc, options.with_prefix("htp.")),
                .is_source = options.flag("prepare_on_device"),
                .shares_buffers = options.flag("shared_buffers")},
        shares_weights_(options.flag("share_weights")) {
    if (shares_weights_ && common_.is_source)
      fail(ErrorKind::kInput, "graphs that are prepared on the device cannot share weights");
  }

  std::string_view delegate() const override { return "qnn"; }
  std::string_view executorch_delegate() const override { return "QnnBackend"; }
  bool mixes_floats() const override { return false; }
  bool computes_in_halves() const override { return true; }
  bool has_fixed_chunks() const override { return true; }

  std::shared_ptr<const compiler::Backend> for_executorch() const override {
    if (shares_weights_ || common_.is_source || common_.shares_buffers)
      unsupported("share_weights, prepare_on_device and shared_buffers are only for Rushlight's own runtime");
    auto other = std::make_shared<Backend>(*this);
    other->is_for_executorch_ = true;
    return other;
  }

  compiler::TargetRules quantization() const override {
    using enum ir::Sharing;
    using compiler::Scales;
    compiler::TargetRules rules{.name = "the HTP",
                                .formats = {"int8", "a8w4", "a16w8", "a16w16", "a16w4"},
                                .least_scales = {1e-4f / UINT8_MAX, 1e-4f / UINT16_MAX, 1e-4f / UINT16_MAX},
                                .has_unsigned = true,
                                .has_blocks = true,
                                .rounding = "balanced",
                                .is_signed = false,
                                .scale_steps = 15,
                                .has_fp16 = true,
                                .open = [](ir::Graph& method) { qnn::prepare(method, true); }};
    rules.set(Scales::kSeparate,
              {kLayer, kBatchNorm, kAdd, kArithmetic, kCurve, kComposite, kAverage, kRectifier});
    rules.set(Scales::kShared, {kRearrange, kPassThrough, kClamp, kBounded, kJoin, kChoice});
    return rules;
  }

  void prepare(ir::Graph& method) const override {
    qnn::prepare(method, false);
    hold_large_constants(method);
  }

  void check(const ir::Graph& group) const override {
    constexpr int32_t kFirstWithFloats = 69;
    for (const ir::Node& node : group.body.nodes) {
      if (soc_.architecture < kFirstWithFloats && !node.is_static && !node.is_in_integers &&
          !node.is(ir::kDequantize) && !node.outputs.empty() && is_float(node.outputs[0].dtype))
        unsupported("{} has no floats", soc_.name);
    }
    Lowering("", true).run(group, {group.input_names, group.output_names});
  }

  Payload compile(const ir::Graph& partition, const compiler::Dump& dump) const override {
    // Graphs in one context need names of their own. ExecuTorch knows the ports by theirs.
    const std::string prefix = shares_weights_ ? fmt::format("g{}_", graph_count_++) : "";
    Manifest manifest = common_;
    for (const std::string& name : partition.input_names)
      manifest.inputs.push_back(
          (is_for_executorch_ ? fmt::format("input_{}_", manifest.inputs.size()) : prefix) + name);
    manifest.outputs = partition.output_names.map(
        [&](const std::string& name) { return (is_for_executorch_ ? "output_" : prefix) + name; });
    std::string model = Lowering(prefix, false).run(partition, manifest).write();
    dump("onnx", model);
    Payload payload{Bytes::holding(std::move(model)), manifest.write()};
    if (shares_weights_) return payload;
    // A model that the device will prepare is compiled here too, so that a refusal comes at compile time.
    Payload compiled = payload;
    const std::string graph = make_context({&compiled}, dump)[0];
    if (is_for_executorch_) return qnn::for_executorch(compiled.bytes, graph, partition.name, soc_);
    return common_.is_source ? payload : compiled;
  }

  void link(const List<Payload*>& payloads, const compiler::Dump& dump) const override {
    if (shares_weights_) make_context(payloads, dump);
  }

  Payload adopt(const Bytes& bytes, const List<std::string>& inputs,
                const List<std::string>& outputs) const override {
    Manifest manifest = common_;
    manifest.inputs = inputs;
    manifest.outputs = outputs;
    return {bytes, manifest.write()};
  }

 private:
  /// Replaces the models by one context binary, and returns the names of their graphs.
  List<std::string> make_context(const List<Payload*>& payloads, const compiler::Dump& dump) const {
    find_libraries();
    const process::Workspace workspace;
    std::vector<std::string> arguments{"enable_htp_spill_fill_buffer=1", "dump_json_qnn_graph=1",
                                       "json_qnn_graph_dir=."};
    for (const auto& [key, value] : common_.settings) arguments.push_back(fmt::format("{}={}", key, value));
    for (int64_t i = 0; i < payloads.size(); ++i)
      os::write_file(workspace / arguments.emplace_back(fmt::format("{}.onnx", i)),
                     payloads[i]->bytes.text());
    const auto [status, output] = workspace.run(kCompiler, arguments);
    dump("log", output);
    if (status != 0)
      unsupported("Qualcomm's compiler {}: {}", status == 1 ? "refuses it" : "crashed", reason_in(output));

    const Bytes context = os::map_file(workspace / "compiled_0_qnn.bin");
    return ir::range(0, payloads.size()).map([&](int64_t i) {
      const std::vector<onnx::Node> nodes =
          onnx::read_nodes(os::map_file(workspace / fmt::format("compiled_{}.onnx", i)).text());
      if (nodes.size() != 1) unsupported("Qualcomm's compiler makes {} graphs of it", nodes.size());
      if (const auto described = workspace / (nodes[0].name + ".json"); exists(described))
        dump(payloads.size() == 1 ? "qnn.json" : fmt::format("{}.qnn.json", i),
             os::map_file(described).text());
      Manifest manifest = Manifest::read(payloads[i]->options);
      if (payloads.size() > 1) manifest.graph = nodes[0].name;
      if (nodes[0].attributes.contains("max_size"))
        manifest.spill_fill_bytes = std::get<int64_t>(nodes[0].attributes.at("max_size"));
      *payloads[i] = {context, manifest.write(), {{"spill_fill_bytes", manifest.spill_fill_bytes}}};
      return nodes[0].name;
    });
  }

  const Soc& soc_;
  Manifest common_;
  bool shares_weights_;
  bool is_for_executorch_ = false;
  mutable int64_t graph_count_ = 0;
};

std::shared_ptr<const compiler::Backend> open(const std::string& name, compiler::Options& options) {
  return std::make_shared<Backend>(find_soc(name.substr(kTargets.prefix.size())), options);
}

}  // namespace

constexpr compiler::TargetFamily kTargets{"qnn:", open, upper_case};

}  // namespace rushlight::qnn

// Runs a context binary on Qualcomm's HTP, or on its emulator.

#include <algorithm>
#include <charconv>
#include <cstring>
#include <optional>

#include "backends/qnn/run/manifest.h"
#include "base/paths.h"
#include "base/text.h"
#include "base/throw.h"
#include "os/files.h"
#include "process/tools.h"
#include "rushlight/delegate.h"

namespace rushlight {
namespace qnn {
namespace {

/// A context binary describes its graphs first.
constexpr size_t kMostDescriptionBytes = 1 << 24;

std::vector<onnx::Value> describe(std::span<const Tensor* const> tensors,
                                  const std::vector<std::string>& names, std::string_view role) {
  if (!names.empty() && names.size() != tensors.size())
    malformed("the partition has {} {}s, and {} names for them", tensors.size(), role, names.size());
  std::vector<onnx::Value> ports;
  for (const Tensor* x : tensors) {
    ports.push_back({names.empty() ? fmt::format("{}#{}", role, ports.size()) : names[ports.size()],
                     onnx::type_of(x->dtype),
                     x->rank > kMostRank ? std::vector{x->element_count()}
                                         : std::vector(x->shape().begin(), x->shape().end())});
  }
  return ports;
}

/// The names in a context binary that start so. Each is stored after its length, and before a zero.
std::vector<std::string> names_in(std::string_view binary, const std::string& start) {
  std::vector<std::string> names;
  for (size_t place = binary.find(start, sizeof(uint32_t)); place != std::string_view::npos;
       place = binary.find(start, place + 1)) {
    uint32_t length = 0;
    std::memcpy(&length, &binary[place - sizeof length], sizeof length);
    if (length >= start.size() && length < binary.size() - place && binary[place + length] == '\0')
      names.emplace_back(binary.substr(place, length));
  }
  return names;
}

/// ONNX Runtime would bind a name that it does not find by its position, which may be another.
void check_names(std::string_view binary, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (std::ranges::count(names_in(binary.substr(0, kMostDescriptionBytes), name), name) == 0)
      malformed("the context does not fit its declared inputs and outputs: it has no tensor '{}'", name);
  }
}

/// ExecuTorch numbers the inputs in their names, and takes the outputs in the context's order.
std::vector<std::string> executorchs_inputs(std::string_view binary, size_t count) {
  std::vector<std::string> names;
  while (names.size() < count) {
    const std::vector<std::string> found =
        names_in(binary.substr(0, kMostDescriptionBytes), fmt::format("input_{}_", names.size()));
    if (found.empty()) unsupported("ExecuTorch's context does not name its input {}", names.size());
    names.push_back(found[0]);
  }
  return names;
}

/// Puts a context binary into the model, as its one node.
void wrap(std::string_view binary, const Manifest& manifest, onnx::Model& model) {
  if (binary.starts_with(kExecutorchMagic))
    binary.remove_prefix(std::min(binary.size(), kExecutorchHeaderBytes));
  if (binary.size() > INT32_MAX - (size_t{1} << 20))
    unsupported("a context binary cannot have 2 GB; compile with more shards");
  onnx::Node node{.name = manifest.graph.empty() ? "context" : manifest.graph,
                  .op = "EPContext",
                  .domain = "com.microsoft"};
  node.attributes = {{"embed_mode", int64_t{1}},
                     {"source", "QNNExecutionProvider"},
                     {"max_size", manifest.spill_fill_bytes}};
  node.attributes.emplace("ep_cache_context", std::string(binary));
  for (const onnx::Value& port : model.inputs) node.inputs.push_back(port.name);
  for (const onnx::Value& port : model.outputs) node.outputs.push_back(port.name);
  model.nodes.push_back(std::move(node));
}

class Partition {
 public:
  explicit Partition(const DelegateCall& call) : manifest_(Manifest::read(call.options)) {
    if (kIsEmulated && !manifest_.graph.empty())
      unsupported(
          "Qualcomm's emulator cannot load a context that several graphs share; compile without "
          "share_weights to run here");
    if (kIsEmulated && manifest_.shares_buffers)
      unsupported("Qualcomm's emulator has no shared buffers; compile without shared_buffers to run here");
    const std::string_view payload = Bytes{call.payload}.text();
    if (manifest_.outputs.empty()) manifest_.inputs = executorchs_inputs(payload, call.inputs.size());
    if (!manifest_.is_source) {
      check_names(payload, manifest_.inputs);
      check_names(payload, manifest_.outputs);
    }
    onnx::Model model{.inputs = describe(call.inputs, manifest_.inputs, "input"),
                      .outputs = describe(call.outputs, manifest_.outputs, "output")};
    Settings settings = manifest_.settings;
    if (manifest_.shares_buffers) settings["enable_htp_shared_memory_allocator"] = "1";
    if (!manifest_.graph.empty()) settings["ep.share_ep_contexts"] = "1";
    if (call.tracer != nullptr)
      settings.insert({{"profiling_level", "detailed"},
                       {"profiling_file_path", to_utf8(workspace_.emplace() / "profile.csv")}});

    if (!manifest_.is_source) wrap(payload, manifest_, model);
    try {
      graph_.emplace(manifest_.is_source ? payload : model.write(), settings);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kFailure) throw;
      if (const std::vector<std::string> absent = absent_libraries(settings, manifest_.is_source);
          !absent.empty())
        unsupported("the context did not load, and RUSHLIGHT_QNN lacks {}: {}", join(absent), error.what());
      malformed("the context is damaged, or does not fit its declared inputs and outputs: {}", error.what());
    }
    graph_->bind(model.inputs, model.outputs, manifest_.shares_buffers);
  }

  void run(const DelegateCall& call) {
    size_t port = 0;
    for (const Tensor* x : call.inputs) std::memcpy(graph_->memory_of(port++), x->data, x->byte_count());
    try {
      graph_->run();
    } catch (const Error& error) {
      fail(ErrorKind::kFailure, "the context failed, or does not fit its declared inputs and outputs: {}",
           error.what());
    }
    for (const Tensor* y : call.outputs) std::memcpy(y->data, graph_->memory_of(port++), y->byte_count());
    if (call.tracer != nullptr) report_events(*call.tracer);
  }

 private:
  /// Each run adds rows: a time, a message, a count, its unit, a source, a level, and what the event is of.
  void report_events(Tracer& tracer) {
    const Bytes file = os::map_file(*workspace_ / "profile.csv");
    for (const std::string_view row : split(file.text().substr(std::min(read_, file.size())), "\n")) {
      const std::vector<std::string_view> cells = split(row, ",");
      int64_t count = 0;
      if (cells.size() < 7 || cells[1] != "NODE" || cells[6].find('#') == std::string_view::npos) continue;
      std::from_chars(cells[2].data(), cells[2].data() + cells[2].size(), count);
      tracer.event(cells[6].substr(0, cells[6].find('#')), count, cells[3] == "CYCLES" ? "cycles" : cells[3]);
    }
    read_ = file.size();
  }

  Manifest manifest_;
  std::optional<process::Workspace> workspace_;
  std::optional<Network> graph_;
  size_t read_ = 0;
};

class Htp final : public Delegate {
 public:
  std::string_view name() const override { return "qnn"; }
  Status availability() const override { return without_throwing(find_libraries); }
  Status init(DelegateCall& call) const override {
    return without_throwing([&] { call.handle = new Partition(call); });
  }
  Status run(const DelegateCall& call) const override {
    return without_throwing([&] { static_cast<Partition*>(call.handle)->run(call); });
  }
  void destroy(const DelegateCall& call) const override { delete static_cast<Partition*>(call.handle); }
};

}  // namespace
}  // namespace qnn

const Delegate& qnn_delegate() {
  static constinit const qnn::Htp kDelegate;
  return kDelegate;
}

}  // namespace rushlight

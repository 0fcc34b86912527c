#include "host/report.h"

#include "format/checksum.h"
#include "host/deviation.h"
#include "host/footprint.h"
#include "steps/external.h"

namespace rushlight {
namespace {

/// How many steps of each kind a plan has, by name.
std::map<std::string, int> count_steps(const plan::Plan& plan) {
  std::map<std::string, int> counts;
  for (const plan::Step* step : *plan.steps()) {
    const plan::Kernel* kernel = step->action_as_Kernel();
    if (kernel != nullptr && kernel->name()->str() == steps::Delegation::kStep.name) continue;
    std::string name = kernel != nullptr ? kernel->name()->str() : plan::EnumNameAction(step->action_type());
    if (kernel == nullptr) name[0] = static_cast<char>(std::tolower(name[0]));
    ++counts[name];
  }
  return counts;
}

using host::bytes_text;

std::string describe(const Port& port) {
  return fmt::format(
      "{}: {}{}{}{}\n", port.name, name_of(port.dtype), port.shape_text,
      port.scale != 0 ? fmt::format(", scale {}, zero point {}", port.scale, port.zero_point) : "",
      port.mutated ? ", written to" : "");
}

std::string first_few(std::span<const std::string> names) {
  constexpr size_t kMost = 8;
  if (names.size() <= kMost) return join(names);
  return fmt::format("{} and {} more, which --json lists", join(names.first(kMost)), names.size() - kMost);
}

/// The nodes of one operator that have one reason share a line.
std::string describe_float_calls(const plan::Plan& plan) {
  std::map<std::pair<std::string, std::string>, std::vector<std::string>> nodes;
  for (const plan::Note* note : *plan.float_calls()) {
    const plan::Origin& origin = *plan.origins()->Get(note->origin());
    nodes[{origin.op()->str(), note->text()->str()}].push_back(origin.node()->str());
  }
  return join(nodes, "", [](const auto& entry) {
    return fmt::format("  float   {}, because {}: {}\n", entry.first.first, entry.first.second,
                       first_few(entry.second));
  });
}

std::string describe(std::span<const host::LayerFinding> layers) {
  if (layers.empty()) return {};
  std::string text =
      "  layers  signal-to-noise ratio against the float model on the CPU, in dB, of the weights and of the "
      "result\n";
  for (const host::LayerFinding& layer : layers) {
    text += fmt::format("          {:>6} {:>6}  {}  {}{}\n", host::decibels_text(layer.weight_ratio),
                        host::decibels_text(layer.output_ratio), layer.format, layer.node,
                        layer.module_path.empty() ? "" : " in " + layer.module_path);
  }
  return text;
}

std::span<const host::LayerFinding> layers_of(const Program& program, size_t method) {
  const auto& layers = program.contents().findings.layers;
  return method < layers.size() ? std::span(layers[method]) : std::span<const host::LayerFinding>();
}

std::string describe(std::span<const Partition> partitions) {
  std::string text;
  for (size_t index = 0; const Partition& partition : partitions) {
    text += fmt::format("  partition {} on {}: {} calls, {}\n", index++, partition.target,
                        partition.nodes.size(), bytes_text(std::ssize(partition.payload.span)));
    for (const Port& port : partition.inputs) text += "          takes " + describe(port);
    for (const Port& port : partition.outputs) text += "          gives " + describe(port);
    for (const auto& [name, value] : partition.estimates)
      text += fmt::format("          estimated {}: {}\n", name, value);
  }
  return text;
}

std::string describe(const Signature& method, const plan::Plan& plan) {
  std::string text = fmt::format("method {}\n", method.name);
  for (const Port& port : method.inputs) text += "  input   " + describe(port);
  for (const Port& port : method.outputs) text += "  output  " + describe(port);
  for (const plan::Symbol* symbol : *plan.symbols()) {
    if (symbol->input() < 0) continue;
    text += fmt::format("  size    {}: {} {}\n", symbol->name()->str(), symbol->low(),
                        symbol->high() == kInt64Max ? "or more" : fmt::format("to {}", symbol->high()));
  }
  text +=
      fmt::format("  steps   {} on the CPU: {}\n", std::ssize(*plan.steps()) - std::ssize(method.partitions),
                  join(count_steps(plan), ", ",
                       [](const auto& entry) { return fmt::format("{} {}", entry.second, entry.first); }));
  if (plan.samples()->size() > 0) text += fmt::format("  checks  {} samples\n", plan.samples()->size());
  return text + fmt::format("  memory  {} of arena{}\n", bytes_text(plan.arena_bytes()),
                            plan.heap_slots() > 0 ? ", and more as unbounded sizes need it" : "");
}

std::string describe_guard(const host::Findings& findings) {
  std::string text;
  if (findings.cosines) {
    const auto [before, after] = *findings.cosines;
    text =
        findings.cost.empty()
            ? fmt::format("the cosine is {:.4f} with {} kept wider", after,
                          findings.overrides.empty() ? "no layer" : std::to_string(findings.overrides.size()))
            : fmt::format("the cosine is {:.4f} with {} kept wider, and {:.4f} without", after,
                          findings.overrides.size(), before);
    text += fmt::format("; it is least for {}\n", findings.worst_part);
  }
  if (!findings.cost.empty()) text += fmt::format("that costs {}\n", findings.cost);
  if (findings.overrides.empty()) return text;
  const auto as_option = [](const auto& entry) {
    return fmt::format("--override {} {}", shell_word(entry.first), entry.second);
  };
  return text + fmt::format("to pin those layers, give\n  overrides={}\nor\n  {}\n",
                            Json::map(findings.overrides).text(), join(findings.overrides, " ", as_option));
}

template <class P>
Json ports_json(const std::vector<P>& ports) {
  return Json::list(ports, [](const P& port) {
    Json fields = Json::object({{"name", port.name},
                                {"dtype", name_of(port.dtype)},
                                {"shape", Json::list(port.shape)},
                                {"scale", port.scale != 0 ? port.scale : Json()},
                                {"zero_point", port.scale != 0 ? port.zero_point : Json()}});
    if constexpr (std::is_same_v<P, PartitionPort>) {
      return std::move(fields).with({{"position", port.position >= 0 ? port.position : Json()}});
    } else {
      return std::move(fields).with({{"mutated", port.mutated}, {"shape_text", port.shape_text}});
    }
  });
}

Json notes_json(const plan::Plan& plan, const flatbuffers::Vector<flatbuffers::Offset<plan::Note>>& notes) {
  return Json::list(notes, [&](const plan::Note* note) {
    return host::json_of(*plan.origins()->Get(note->origin())).with({{"reason", note->text()->str()}});
  });
}

Json layer_json(const host::LayerFinding& layer) {
  return Json::object({{"node", layer.node},
                       {"module", layer.module_path},
                       {"format", layer.format},
                       {"weight_snr_db", host::decibels_json(layer.weight_ratio)},
                       {"output_snr_db", host::decibels_json(layer.output_ratio)}});
}

Json method_json(const Program& program, size_t index) {
  const Signature& method = program.methods()[index];
  const plan::Plan& plan = program.contents().container.plan(index);
  std::vector<Json> sizes;
  for (const plan::Symbol* symbol : *plan.symbols()) {
    if (symbol->input() >= 0)
      sizes.push_back(Json::object({{"name", symbol->name()->str()},
                                    {"low", symbol->low()},
                                    {"high", symbol->high() != kInt64Max ? symbol->high() : Json()}}));
  }
  return Json::object({{"name", method.name},
                       {"inputs", ports_json(method.inputs)},
                       {"outputs", ports_json(method.outputs)},
                       {"sizes", Json::list(sizes)},
                       {"steps", Json::map(count_steps(plan))},
                       {"arena_bytes", plan.arena_bytes()},
                       {"check_samples", plan.samples()->size()},
                       {"float_calls", notes_json(plan, *plan.float_calls())},
                       {"layers", Json::list(layers_of(program, index), layer_json)},
                       {"partitions", Json::list(method.partitions,
                                                 [](const Partition& each) { return host::json_of(each); })},
                       {"cpu_calls", notes_json(plan, *plan.cpu_calls())}});
}

}  // namespace

std::string host::bytes_text(int64_t bytes) {
  if (bytes < 10'000) return fmt::format("{} bytes", bytes);
  return bytes < 1'000'000 ? fmt::format("{} kB", bytes / 1000)
                           : fmt::format("{:.1f} MB", static_cast<double>(bytes) / 1e6);
}

Json host::json_of(const plan::Origin& origin) {
  return Json::object({{"node", origin.node()->str()},
                       {"op", origin.op()->str()},
                       {"module", origin.module_path()->str()},
                       {"source", origin.source()->str()}});
}

Json host::json_of(const Partition& partition) {
  return Json::object({{"target", partition.target},
                       {"payload_bytes", partition.payload.size()},
                       {"inputs", ports_json(partition.inputs)},
                       {"outputs", ports_json(partition.outputs)},
                       {"nodes", Json::list(partition.nodes)},
                       {"estimates", Json::map(partition.estimates)}});
}

Json host::json_of(const Program& program) {
  const Program::Contents& contents = program.contents();
  const plan::Plan& first = contents.container.plan(0);
  std::vector<Json> methods;
  while (methods.size() < program.methods().size()) methods.push_back(method_json(program, methods.size()));
  return Json::object({{"format_version", first.version()},
                       {"file_bytes", program.bytes().size()},
                       {"weight_bytes", contents.weights.size()},
                       {"state_bytes", first.state_bytes()},
                       {"has_checksum", format::has_checksum(first)},
                       {"static_arena_bytes", static_arena_bytes(program)},
                       {"uses", Json::list(parts_used_by(program))},
                       {"overrides", Json::map(contents.findings.overrides)},
                       {"cosine", contents.findings.cosines ? Json((*contents.findings.cosines)[1]) : Json()},
                       {"methods", Json::list(methods)}});
}

std::string host::describe_cpu_calls(const plan::Plan& plan) {
  return join(*plan.cpu_calls(), "", [&](const plan::Note* note) {
    const plan::Origin& origin = *plan.origins()->Get(note->origin());
    return fmt::format("  CPU     {} (node '{}'){}{}, because {}\n", origin.op()->str(), origin.node()->str(),
                       origin.source()->size() > 0 ? " at " : "", origin.source()->str(),
                       note->text()->str());
  });
}

std::string Program::report() const {
  const format::Container& container = contents_->container;
  std::string text = fmt::format(
      "file {}, {} {}; state {}\n", bytes_text(std::ssize(bytes().span)),
      container.plan(0).weights_id() != 0 ? "and apart from it weights" : "of which weights",
      bytes_text(std::ssize(contents_->weights.span)), bytes_text(container.plan(0).state_bytes()));
  for (size_t index = 0; index < methods().size(); ++index)
    text += describe(methods()[index], container.plan(index)) + describe(methods()[index].partitions) +
            host::describe_cpu_calls(container.plan(index)) + describe_float_calls(container.plan(index)) +
            describe(layers_of(*this, index));
  if (const std::optional<int64_t> bytes = host::static_arena_bytes(*this))
    text += fmt::format("on a microcontroller, an arena of {} bytes holds it all\n", *bytes);
  return printable(text + describe_guard(contents_->findings), true);
}

std::string Program::report_json() const { return host::json_of(*this).text(); }

}  // namespace rushlight

// What `inspect` and `Program::report` say about a file.

#include <cmath>

#include "base/json.h"
#include "base/text.h"
#include "host/footprint.h"
#include "host/partitions.h"
#include "host/program.h"

namespace rushlight {
namespace {

/// How many steps of each kind a plan has, by name.
std::map<std::string, int> count_steps(const plan::Plan& plan) {
  std::map<std::string, int> counts;
  for (const plan::Step* step : *plan.steps()) {
    const plan::Kernel* kernel = step->action_as_Kernel();
    if (kernel != nullptr && kernel->name()->str() == format::kDelegateStep) continue;
    std::string name = kernel != nullptr ? kernel->name()->str() : plan::EnumNameAction(step->action_type());
    if (kernel == nullptr) name[0] = static_cast<char>(std::tolower(name[0]));
    ++counts[name];
  }
  return counts;
}

std::string readable(int64_t bytes) {
  if (bytes < 10'000) return fmt::format("{} bytes", bytes);
  return bytes < 1'000'000 ? fmt::format("{} kB", bytes / 1000)
                           : fmt::format("{:.1f} MB", static_cast<double>(bytes) / 1e6);
}

std::string describe(const Port& port) {
  return fmt::format(
      "{}: {}{}{}{}\n", port.name, name_of(port.dtype), port.shape_text,
      port.scale != 0 ? fmt::format(", scale {}, zero point {}", port.scale, port.zero_point) : "",
      port.mutated ? ", written to" : "");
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
                       join(entry.second));
  });
}

std::string describe(std::span<const host::LayerFinding> layers) {
  if (layers.empty()) return {};
  const auto decibels = [](double ratio) {
    return std::isnan(ratio) ? "-" : std::isinf(ratio) && ratio > 0 ? "exact" : fmt::format("{:.1f}", ratio);
  };
  std::string text =
      "  layers  signal-to-noise ratio against the float model on the CPU, in dB, of the weights and of the "
      "result\n";
  for (const host::LayerFinding& layer : layers) {
    text += fmt::format("          {:>6} {:>6}  {}  {}{}\n", decibels(layer.weight_ratio),
                        decibels(layer.output_ratio), layer.format, layer.node,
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
                        partition.nodes.size(), readable(std::ssize(partition.payload.span)));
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
  return text + fmt::format("  memory  {} of arena{}\n", readable(plan.arena_bytes()),
                            plan.heap_slots() > 0 ? ", and more as unbounded sizes need it" : "");
}

/// JSON has no infinity, so an exact result shows as a ratio that no rounding could give.
std::string number_json(double number) {
  constexpr double kExact = 999;
  return std::isnan(number) ? "null"
                            : fmt::format("{}", std::isinf(number) ? std::copysign(kExact, number) : number);
}

template <class P>
std::string ports_json(const std::vector<P>& ports) {
  return join(ports, ", ", [](const P& port) {
    std::string role = fmt::format(R"("mutated": {})", port.mutated);
    if constexpr (std::is_same_v<P, PartitionPort>)
      role = R"("position": )" + (port.position >= 0 ? std::to_string(port.position) : "null");
    return fmt::format(R"({{"name": {}, "dtype": "{}", "shape": [{}], {}, "scale": {}, "zero_point": {}}})",
                       json_string(port.name), name_of(port.dtype), join(port.shape), role,
                       port.scale != 0 ? number_json(port.scale) : "null",
                       port.scale != 0 ? std::to_string(port.zero_point) : "null");
  });
}

std::string notes_json(const plan::Plan& plan,
                       const flatbuffers::Vector<flatbuffers::Offset<plan::Note>>& notes) {
  return join(notes, ", ", [&](const plan::Note* note) {
    const plan::Origin& origin = *plan.origins()->Get(note->origin());
    return fmt::format(R"({{"node": {}, "op": {}, "module": {}, "source": {}, "reason": {}}})",
                       json_string(origin.node()->str()), json_string(origin.op()->str()),
                       json_string(origin.module_path()->str()), json_string(origin.source()->str()),
                       json_string(note->text()->str()));
  });
}

std::string layers_json(std::span<const host::LayerFinding> layers) {
  return join(layers, ", ", [](const host::LayerFinding& layer) {
    return fmt::format(
        R"({{"node": {}, "module": {}, "format": {}, "weight_snr_db": {}, "output_snr_db": {}}})",
        json_string(layer.node), json_string(layer.module_path), json_string(layer.format),
        number_json(layer.weight_ratio), number_json(layer.output_ratio));
  });
}

}  // namespace

std::string host::json_of(const Partition& partition) {
  const std::string estimates = join(partition.estimates, ", ", [](const auto& entry) {
    return fmt::format("{}: {}", json_string(entry.first), entry.second);
  });
  return fmt::format(
      R"({{"target": {}, "payload_bytes": {}, "inputs": [{}], "outputs": [{}], "nodes": [{}], "estimates": {{{}}}}})",
      json_string(partition.target), partition.payload.size(), ports_json(partition.inputs),
      ports_json(partition.outputs), join(partition.nodes, ", ", json_string), estimates);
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
  std::string text =
      fmt::format("file {}, {} {}; state {}\n", readable(std::ssize(bytes().span)),
                  container.plan(0).weights_id() != 0 ? "and apart from it weights" : "of which weights",
                  readable(std::ssize(contents_->weights.span)), readable(container.plan(0).state_bytes()));
  for (size_t index = 0; index < methods().size(); ++index)
    text += describe(methods()[index], container.plan(index)) + describe(methods()[index].partitions) +
            host::describe_cpu_calls(container.plan(index)) + describe_float_calls(container.plan(index)) +
            describe(layers_of(*this, index));
  if (const std::optional<int64_t> bytes = host::static_arena_bytes(*this))
    text += fmt::format("on a microcontroller, an arena of {} bytes holds it all\n", *bytes);
  return text;
}

std::string Program::report_json() const {
  const format::Container& container = contents_->container;
  std::vector<std::string> entries;
  for (size_t index = 0; index < methods().size(); ++index) {
    const Signature& method = methods()[index];
    const plan::Plan& plan = container.plan(index);
    const std::string steps = join(count_steps(plan), ", ", [](const auto& entry) {
      return fmt::format("{}: {}", json_string(entry.first), entry.second);
    });
    entries.push_back(fmt::format(
        R"({{"name": {}, "inputs": [{}], "outputs": [{}], "steps": {{{}}}, "arena_bytes": {}, "float_calls": [{}], )"
        R"("layers": [{}], "partitions": [{}], "cpu_calls": [{}]}})",
        json_string(method.name), ports_json(method.inputs), ports_json(method.outputs), steps,
        plan.arena_bytes(), notes_json(plan, *plan.float_calls()), layers_json(layers_of(*this, index)),
        join(method.partitions, ", ", host::json_of), notes_json(plan, *plan.cpu_calls())));
  }
  const std::optional<int64_t> arena = host::static_arena_bytes(*this);
  return fmt::format(R"({{"format_version": {}, "file_bytes": {}, "weight_bytes": {}, "state_bytes": {}, )"
                     R"("static_arena_bytes": {}, "uses": [{}], "methods": [{}]}})",
                     container.plan(0).version(), bytes().size(), contents_->weights.size(),
                     container.plan(0).state_bytes(), arena ? std::to_string(*arena) : "null",
                     join(host::parts_used_by(*this), ", ", json_string), join(entries));
}

}  // namespace rushlight

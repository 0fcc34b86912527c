// What `inspect` and `Program::report` say about a file.

#include "base/json.h"
#include "base/text.h"
#include "host/program.h"

namespace rushlight {
namespace {

/// How many steps of each kind a plan has, by name.
std::map<std::string, int> count_steps(const plan::Plan& plan) {
  std::map<std::string, int> counts;
  for (const plan::Step* step : *plan.steps()) {
    const plan::Kernel* kernel = step->action_as_Kernel();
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

std::string describe(const Signature& method, const plan::Plan& plan) {
  std::string text = fmt::format("method {}\n", method.name);
  for (const Port& port : method.inputs) {
    text += fmt::format("  input   {}: {}{}{}\n", port.name, name_of(port.dtype), port.shape_text,
                        port.mutated ? ", written to" : "");
  }
  for (const Port& port : method.outputs)
    text += fmt::format("  output  {}: {}{}\n", port.name, name_of(port.dtype), port.shape_text);
  for (const plan::Symbol* symbol : *plan.symbols()) {
    if (symbol->input() < 0) continue;
    text += fmt::format("  size    {}: {} {}\n", symbol->name()->str(), symbol->low(),
                        symbol->high() == kInt64Max ? "or more" : fmt::format("to {}", symbol->high()));
  }
  text += fmt::format("  steps   {} on the CPU: {}\n", plan.steps()->size(),
                      join(count_steps(plan), ", ", [](const auto& entry) {
                        return fmt::format("{} {}", entry.second, entry.first);
                      }));
  return text + fmt::format("  memory  {} of arena{}\n", readable(plan.arena_bytes()),
                            plan.heap_slots() > 0 ? ", and more as unbounded sizes need it" : "");
}

std::string ports_json(const std::vector<Port>& ports) {
  return join(ports, ", ", [](const Port& port) {
    return fmt::format(R"({{"name": {}, "dtype": "{}", "shape": [{}], "mutated": {}}})",
                       json_string(port.name), name_of(port.dtype), join(port.shape), port.mutated);
  });
}

}  // namespace

std::string Program::report() const {
  const format::Container& container = contents_->container;
  std::string text =
      fmt::format("file {}, of which weights {}; state {}\n", readable(std::ssize(bytes().span)),
                  readable(std::ssize(container.weights())), readable(container.plan(0).state_bytes()));
  for (size_t index = 0; index < methods().size(); ++index)
    text += describe(methods()[index], container.plan(index));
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
    entries.push_back(
        fmt::format(R"({{"name": {}, "inputs": [{}], "outputs": [{}], "steps": {{{}}}, "arena_bytes": {}}})",
                    json_string(method.name), ports_json(method.inputs), ports_json(method.outputs), steps,
                    plan.arena_bytes()));
  }
  return fmt::format(
      R"({{"format_version": {}, "file_bytes": {}, "weight_bytes": {}, "state_bytes": {}, "methods": [{}]}})",
      container.plan(0).version(), bytes().size(), container.weights().size(),
      container.plan(0).state_bytes(), join(entries));
}

}  // namespace rushlight

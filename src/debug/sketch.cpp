#include "debug/sketch.h"

#include "base/dtype.h"
#include "host/deviation.h"

namespace rushlight::debug {
namespace {

enum : size_t { kPort, kCpu, kLeftBehind, kFirstPartition };

constexpr std::string_view kPartitionColours[] = {"#c5ecd0", "#e2d3f5", "#bfeaee", "#f7d1e4", "#e4edb4"};
constexpr int kDeepest = 10;

Sketch::Node node_of(const Port& port, std::string op) {
  std::string types = fmt::format("{}{}", name_of(port.dtype), port.shape_text);
  if (port.scale != 0) types += fmt::format(", scale {:.3g}, zero point {}", port.scale, port.zero_point);
  return {.name = port.name, .op = std::move(op), .types = types};
}

/// What is known of each call by its origin alone.
std::vector<Sketch::Node> placed_origins(const plan::Plan& plan) {
  std::vector<Sketch::Node> nodes;
  for (const plan::Origin* origin : *plan.origins())
    nodes.push_back({origin->node()->str(), origin->op()->str(), origin->module_path()->str(),
                     origin->source()->str(), "", "", kCpu});
  const auto note = [&](const auto& notes, std::string_view where) {
    for (const plan::Note* each : notes) {
      Sketch::Node& node = nodes[each->origin()];
      node.reason +=
          fmt::format("{}{}, because {}", node.reason.empty() ? "" : "; ", where, each->text()->str());
      node.place = kLeftBehind;
    }
  };
  note(*plan.cpu_calls(), "on the CPU");
  note(*plan.float_calls(), "in float");
  for (size_t place = kFirstPartition; const plan::Partition* partition : *plan.partitions()) {
    for (const uint32_t origin : *partition->calls()) nodes[origin].place = place;
    ++place;
  }
  return nodes;
}

class Framer {
 public:
  explicit Framer(const std::vector<Sketch::Node>& nodes) {
    for (const Sketch::Node& node : nodes) paths_.push_back(split(node.module, "."));
  }

  /// The frame's nodes share `level` parts of their paths. Returns the depth of the frames in it.
  int fill(Sketch::Frame& frame, size_t level, int room) const {
    int depth = 0;
    for (size_t begin = frame.begin; room > 0 && begin < frame.end;) {
      const size_t end = end_of_run(begin, frame.end, level);
      // A module with one call is named in the call's own box.
      if (end - begin > 1) {
        size_t shared = level + 1;
        while (end_of_run(begin, end, shared) == end) ++shared;
        Sketch::Frame inner{join(std::span(paths_[begin]).first(shared), "."), begin, end};
        depth = std::max(depth, 1 + fill(inner, shared, room - 1));
        frame.inner.push_back(std::move(inner));
      }
      begin = end;
    }
    return depth;
  }

 private:
  size_t end_of_run(size_t begin, size_t limit, size_t level) const {
    const auto has_part = [&](size_t node) { return paths_[node].size() > level; };
    size_t end = begin + 1;
    while (end < limit && has_part(begin) && has_part(end) && paths_[end][level] == paths_[begin][level])
      ++end;
    return end;
  }

  std::vector<std::vector<std::string_view>> paths_;
};

}  // namespace

void Sketch::Frame::walk(FunctionRef<void(const Frame&)> on_frame, FunctionRef<void(size_t)> on_node) const {
  auto next = inner.begin();
  for (size_t index = begin; index < end;) {
    if (next != inner.end() && next->begin == index) {
      on_frame(*next);
      index = next++->end;
    } else {
      on_node(index++);
    }
  }
}

std::string Sketch::Node::figures() const {
  std::vector<std::string> parts;
  if (milliseconds) parts.push_back(fmt::format("{:.3f} ms", *milliseconds));
  if (decibels) parts.push_back(host::decibels_phrase(*decibels));
  return join(parts);
}

Sketch::Sketch(const Program& program, size_t method, std::span<const Report* const> reports)
    : places{
          {"input or output", "#ffffff"}, {"CPU", "#dde6f2"}, {"left on the CPU, or in float", "#ffe1a8"}} {
  const plan::Plan& plan = program.contents().container.plan(method);
  const Signature& signature = program.methods()[method];
  for (size_t index = 0; const Partition& partition : signature.partitions) {
    places.push_back({fmt::format("partition {} on {}", index, partition.target),
                      kPartitionColours[index % std::size(kPartitionColours)]});
    ++index;
  }
  for (const Port& port : signature.inputs) nodes.push_back(node_of(port, "input"));
  const std::vector<Node> origins = placed_origins(plan);
  for (const plan::Call* call : *plan.outline()) {
    Node& node = nodes.emplace_back(origins[call->origin()]);
    node.inputs.assign(call->inputs()->begin(), call->inputs()->end());
    node.types = call->results()->str();
    if (call->quantization()->size() > 0) node.types += " as " + call->quantization()->str();
    if (call->weights()->size() > 0) node.types += "; weights " + call->weights()->str();
  }
  for (const Report* report : reports) {
    for (Node& node : nodes) {
      if (report->milliseconds.contains(node.name)) node.milliseconds = report->milliseconds.at(node.name);
      if (report->decibels.contains(node.name)) node.decibels = report->decibels.at(node.name);
      node.diverges |= node.name == report->diverging;
    }
  }
  for (uint32_t index = 0; const Port& port : signature.outputs) {
    nodes.push_back(node_of(port, "output"));
    if (const int source = plan.outputs()->Get(index++)->source(); source >= 0)
      nodes.back().inputs.push_back(source);
  }
  whole.end = nodes.size();
  depth = Framer(nodes).fill(whole, 0, kDeepest);
}

}  // namespace rushlight::debug

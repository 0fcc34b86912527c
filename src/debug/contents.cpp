// What ExecuTorch's files and exported programs hold.

#include <set>

#include "base/dtype.h"
#include "debug/inspect.h"
#include "host/report.h"
#include "import/pt2/archive.h"
#include "import/pte/file.h"
#include "os/files.h"
#include "os/heap.h"

namespace rushlight::debug {
namespace {

namespace pte = import::pte;
namespace pt2 = import::pt2;

struct Operand {
  std::string name;
  std::string type;
};

/// A method of another format.
struct Listing {
  std::string name;
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
  std::map<std::string, int64_t> calls;

  std::string text() const {
    const auto lines = [](std::string_view kind, const std::vector<Operand>& operands) {
      return join(operands, "",
                  [&](const Operand& x) { return fmt::format("  {:<7} {}: {}\n", kind, x.name, x.type); });
    };
    return fmt::format(
        "method {}\n{}{}  calls   {}\n", name, lines("input", inputs), lines("output", outputs),
        join(calls, ", ", [](const auto& each) { return fmt::format("{} {}", each.second, each.first); }));
  }

  Json json() const {
    const auto json_of = [](const Operand& x) { return Json::object({{"name", x.name}, {"type", x.type}}); };
    return Json::object({{"name", name},
                         {"inputs", Json::list(inputs, json_of)},
                         {"outputs", Json::list(outputs, json_of)},
                         {"calls", Json::map(calls)}});
  }
};

std::string type_of(const pte::schema::Value& value) {
  const pte::schema::Tensor* x = value.content_as_Tensor();
  if (x == nullptr) return pte::schema::EnumNameContent(value.content_type());
  return fmt::format("{}[{}]{}", name_of(static_cast<DType>(x->dtype())), join(pte::items(x->sizes())),
                     x->dynamism() == pte::schema::Dynamism::Static ? "" : " at most");
}

Listing list_method(const pte::schema::Method& method) {
  Listing listing{std::string(pte::text_of(method.name()))};
  const auto add = [&](std::vector<Operand>& operands, const auto* values) {
    for (const int64_t value : pte::items(values))
      operands.push_back({std::to_string(operands.size()), type_of(*pte::item(method.values(), value))});
  };
  add(listing.inputs, method.inputs());
  add(listing.outputs, method.outputs());
  for (const pte::schema::Chain* chain : pte::items(method.chains())) {
    for (const pte::schema::Instruction* instruction : pte::items(chain->instructions())) {
      if (const auto* kernel = instruction->operation_as_KernelCall()) {
        const pte::schema::Operator& op = *pte::item(method.operators(), kernel->op());
        ++listing.calls[fmt::format("{}.{}", pte::text_of(op.name()), pte::text_of(op.overload()))];
      } else if (const auto* call = instruction->operation_as_DelegateCall()) {
        const pte::schema::Delegate& delegate = *pte::item(method.delegates(), call->delegate());
        ++listing.calls[std::string(pte::text_of(delegate.backend()))];
      }
    }
  }
  return listing;
}

Operand operand_of(const pt2::ExportedGraph& graph, const pt2::Operand& given) {
  if (!given.is_tensor) return {given.name.empty() ? "a constant" : given.name, "no tensor"};
  const pt2::RecordedTensor& x = graph.tensor(given.name);
  const auto size_text = [](const pt2::RecordedSize& size) {
    return size.expression.empty() ? std::to_string(size.example.value_or(0)) : "?";
  };
  return {given.name,
          fmt::format("{}[{}]", x.dtype ? name_of(*x.dtype) : "unknown", join(x.sizes, ", ", size_text))};
}

}  // namespace

Json add_spending(Report& report, Spending spending, std::string rest, size_t whole) {
  auto left = static_cast<int64_t>(whole);
  for (const auto& [use, bytes] : spending) left -= bytes;
  spending.emplace_back(std::move(rest), left);
  std::erase_if(spending, [](const auto& each) { return each.second <= 0; });
  std::ranges::stable_sort(spending, std::greater(), &Spending::value_type::second);
  Table& table = report.add_table({"Where the bytes go", {"size", "share", "for"}, 2});
  Chart& chart = report.charts.emplace_back(Chart{"Bytes by kind", "What the file holds."});
  for (const auto& [use, bytes] : spending) {
    table.rows.push_back(
        {host::bytes_text(bytes), percent(static_cast<double>(bytes), static_cast<double>(whole)), use});
    chart.items.push_back({use, static_cast<double>(bytes), host::bytes_text(bytes)});
  }
  return Json::map(spending);
}

Report describe_executorchs(const Bytes& file, const std::vector<std::filesystem::path>& data,
                            std::vector<Payload>& payloads) {
  std::vector<Bytes> data_files(data.size());
  std::ranges::transform(data, data_files.begin(),
                         [](const auto& path) { return os::aligned(os::map_file(path)); });
  const pte::File opened(os::aligned(file), data_files);
  Report report{"Summary",
                fmt::format("ExecuTorch's program, {}\n", host::bytes_text(std::ssize(file.span)))};
  std::vector<Json> methods;
  std::map<const std::byte*, int64_t> distinct_payloads;
  for (const pte::schema::Method* method : pte::items(opened.program().methods())) {
    const Listing listing = list_method(*method);
    std::vector<Json> partitions;
    report.summary += listing.text();
    for (const pte::schema::Delegate* delegate : pte::items(method->delegates())) {
      const Payload& payload = payloads.emplace_back(
          Payload{listing.name, std::string(pte::text_of(delegate->backend())), opened.payload(*delegate)});
      distinct_payloads[payload.bytes.data()] = std::ssize(payload.bytes.span);
      report.summary += fmt::format("  partition {} on {}: {}\n", partitions.size(), payload.backend,
                                    host::bytes_text(std::ssize(payload.bytes.span)));
      partitions.push_back(
          Json::object({{"target", payload.backend}, {"payload_bytes", payload.bytes.size()}}));
    }
    // The first entry stands for no arena.
    Checked arenas = 0;
    for (int64_t i = 1; i < format::length_of(method->arena_bytes()); ++i)
      arenas = arenas + pte::item(method->arena_bytes(), i);
    const int64_t arena = arenas.ok() ? arenas.value() : kInt64Max;
    report.summary += fmt::format("  memory  {} of arena\n", host::bytes_text(arena));
    methods.push_back(listing.json().with({{"partitions", Json::list(partitions)}, {"arena_bytes", arena}}));
  }
  Spending spending{{"payloads", 0}, {"weights", 0}};
  for (const auto& [start, bytes] : distinct_payloads) spending[0].second += bytes;
  for (int64_t index = 0; index < format::length_of(opened.program().segments()); ++index) {
    const Bytes segment = opened.segment(index);
    if (!distinct_payloads.contains(segment.data())) spending[1].second += std::ssize(segment.span);
  }
  report.json =
      Json::object({{"format", "executorch"},
                    {"file_bytes", file.size()},
                    {"methods", Json::list(methods)},
                    {"bytes", add_spending(report, spending, "instructions and padding", file.size())}});
  return report;
}

Report describe_exported(const Bytes& file) {
  const pt2::Archive archive = pt2::read_archive(file);
  const pt2::ExportedGraph& graph = archive.graph;
  Listing listing{"forward"};
  for (int64_t i = 0; i < graph.inputs.size(); ++i) {
    if (archive.input_weights[i].empty()) listing.inputs.push_back(operand_of(graph, graph.inputs[i]));
  }
  for (int64_t i = 0; i < graph.outputs.size(); ++i) {
    if (archive.output_targets[i] < 0) listing.outputs.push_back(operand_of(graph, graph.outputs[i]));
  }
  for (const pt2::ExportedNode& node : graph.nodes) ++listing.calls[node.origin->op];
  std::set<std::string_view> files;
  int64_t weights = 0;
  for (const auto& [name, weight] : archive.weights) {
    if (files.insert(weight.file).second) weights += std::ssize(weight.storage.span);
  }
  Report report{"Summary", fmt::format("PyTorch's exported program, {}\n{}",
                                       host::bytes_text(std::ssize(file.span)), listing.text())};
  report.json = Json::object(
      {{"format", "pt2"},
       {"file_bytes", file.size()},
       {"methods", Json::list(std::array{listing.json()})},
       {"bytes", add_spending(report, {{"weights", weights}}, "the graph and example inputs", file.size())}});
  return report;
}

}  // namespace rushlight::debug

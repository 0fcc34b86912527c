#include "host/partitions.h"

#include "backends/payload_files.h"
#include "base/arithmetic.h"
#include "base/letter_case.h"
#include "base/text.h"
#include "base/throw.h"
#include "host/report.h"
#include "os/files.h"
#include "steps/indexing.h"

namespace rushlight::host {
namespace {

std::vector<PartitionPort> read_links(const plan::Plan& plan,
                                      const flatbuffers::Vector<flatbuffers::Offset<plan::Link>>& links,
                                      const int32_t* views) {
  std::vector<PartitionPort> ports;
  for (const plan::Link* link : links) {
    const plan::View& view = *plan.views()->Get(*views++);
    const std::vector<int64_t> shape = shape_of(plan, view);
    ports.push_back({{link->name()->str(), DType{view.dtype()}, shape, "[" + join(shape) + "]", false,
                      link->scale(), link->zero_point()},
                     link->position()});
  }
  return ports;
}

Bytes read_payload(const Program::Contents& contents, const plan::Plan& plan, int32_t view) {
  const std::span<const std::byte> weights = contents.weights.span;
  const plan::Buffer& buffer = format::buffer_of(plan, view);
  const std::vector<int64_t> shape = shape_of(plan, *plan.views()->Get(view));
  if (buffer.region() != plan::Region::Constant || shape.size() != 1 ||
      !Checked(shape[0]).within(0, std::ssize(weights) - buffer.offset()))
    malformed("the payload of a partition lies outside the weights");
  return {weights.subspan(buffer.offset(), shape[0]), contents.weights.owner};
}

bool is_whole_method(const Partition& partition, const Signature& method) {
  const auto is_the_models = [](const PartitionPort& port) { return port.position >= 0; };
  return std::ranges::all_of(partition.inputs, is_the_models) &&
         std::ranges::all_of(partition.outputs, is_the_models) &&
         partition.outputs.size() == method.outputs.size() &&
         std::ranges::none_of(method.inputs, &Port::mutated);
}

/// For each input that the CPU range-checks as an index before the partition, its upper bound. A bare payload
/// has no such step, so whoever runs it must check.
std::map<std::string, int64_t> index_limits(const plan::Plan& plan) {
  std::map<std::string, int64_t> limits;
  const plan::Partition& partition = *plan.partitions()->Get(0);
  const auto buffer_of = [&](int32_t view) { return plan.views()->Get(view)->buffer(); };
  const plan::Kernel& delegate = *plan.steps()->Get(partition.step())->action_as_Kernel();
  for (uint32_t port = 0; port < partition.inputs()->size(); ++port) {
    uint32_t buffer = buffer_of(delegate.inputs()->Get(port + 1));
    for (uint32_t position = partition.step(); position-- > 0;) {
      const plan::Kernel* step = plan.steps()->Get(position)->action_as_Kernel();
      if (step == nullptr || step->inputs()->size() == 0 || step->inputs()->Get(0) < 0 ||
          step->outputs()->size() == 0 || buffer_of(step->outputs()->Get(0)) != buffer)
        continue;
      buffer = buffer_of(step->inputs()->Get(0));
      for (const plan::Attribute* each : *step->attributes()) {
        if (format::text_of(step->name()) == steps::WrapIndex::kStep.name &&
            format::text_of(each->name()) == steps::WrapIndex::kSize.name &&
            format::length_of(each->integers()) == 1)
          limits[partition.inputs()->Get(port)->name()->str()] =
              plan.sizes()->Get(each->integers()->Get(0))->a();
      }
    }
  }
  return limits;
}

const backends::PayloadFile* payload_file_of(const std::filesystem::path& path) {
  const auto* found =
      std::ranges::find(backends::kPayloadFiles, ending_of(path), &backends::PayloadFile::ending);
  return found != std::end(backends::kPayloadFiles) ? found : nullptr;
}

}  // namespace

std::vector<Partition> read_partitions(const Program::Contents& contents, const plan::Plan& plan) {
  std::vector<Partition> partitions;
  for (const plan::Partition* entry : *plan.partitions()) {
    const plan::Kernel& step = *plan.steps()->Get(entry->step())->action_as_Kernel();
    Partition partition{entry->target()->str(), read_payload(contents, plan, step.inputs()->Get(0)),
                        read_links(plan, *entry->inputs(), step.inputs()->data() + 1),
                        read_links(plan, *entry->outputs(), step.outputs()->data())};
    for (const uint32_t origin : *entry->calls())
      partition.nodes.push_back(plan.origins()->Get(origin)->node()->str());
    for (const plan::Estimate* estimate : *entry->estimates())
      partition.estimates[estimate->name()->str()] = estimate->value();
    partitions.push_back(std::move(partition));
  }
  return partitions;
}

bool is_bare(const std::filesystem::path& path) { return payload_file_of(path) != nullptr; }

void save_bare_graph(const Program& program, const std::filesystem::path& path) {
  const Signature& method = program.methods()[0];
  const plan::Plan& plan = program.contents().container.plan(0);
  const backends::PayloadFile& kind = *payload_file_of(path);
  if (program.methods().size() != 1 || plan.state_bytes() != 0)
    unsupported("a {} file holds one method with no state; save a .pte file", kind.ending);
  if (method.partitions.size() != 1 || !method.partitions[0].target.starts_with(kind.family) ||
      !is_whole_method(method.partitions[0], method)) {
    const std::string reasons = describe_cpu_calls(plan);
    unsupported(
        "a {} file needs the whole model in one partition for a target such as {}{}{}", kind.ending,
        kind.example,
        reasons.empty() ? ", with every output computed from the inputs" : "; these are not in one:\n",
        reasons);
  }
  os::Inputs::refuse_replacing(std::filesystem::path(path) += ".json");
  os::write_bytes(path, method.partitions[0].payload);
  Json described = json_of(method.partitions[0]);
  if (const auto limits = index_limits(plan); !limits.empty())
    described = std::move(described).with({{"index_limits", Json::map(limits)}});
  os::write_file(std::filesystem::path(path) += ".json", described.text() + "\n");
}

}  // namespace rushlight::host

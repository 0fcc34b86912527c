#include "compiler/write/file.h"

#include <cstring>

#include "format/container.h"
#include "format/pte_generated.h"
#include "host/checksum.h"
#include "os/heap.h"

namespace rushlight::compiler {
namespace {

using flatbuffers::FlatBufferBuilder;
using flatbuffers::Offset;

constexpr size_t kPlanAlignment = 16;

template <class T>
Offset<flatbuffers::Vector<T>> list(FlatBufferBuilder& builder, const std::vector<T>& items = {}) {
  return builder.CreateVector(items);
}

/// ExecuTorch describes a tensor whose sizes vary by their upper bounds.
Offset<pte::Value> write_value(FlatBufferBuilder& builder, const View& view) {
  const auto sizes = list(builder, view.shape.map([](const ir::Size& size) {
    return static_cast<int32_t>(std::min<int64_t>(size.high(), INT32_MAX));
  }));
  const auto order = list(
      builder, ir::range(0, view.shape.size()).map([](int64_t axis) { return static_cast<uint8_t>(axis); }));
  const auto dynamism = std::ranges::all_of(view.shape, &ir::Size::is_constant) ? pte::Dynamism::Static
                                                                                : pte::Dynamism::Bounded;
  const auto tensor =
      pte::CreateTensor(builder, static_cast<int8_t>(view.dtype), 0, sizes, order, false, 0, 0, 0, dynamism);
  return pte::CreateValue(builder, pte::Content::Tensor, tensor.Union());
}

/// A method is one call of our delegate, with all inputs and outputs.
Offset<pte::Method> write_method(FlatBufferBuilder& builder, const std::string& name,
                                 const Schedule& schedule, uint32_t payload) {
  const List<Port> ports = schedule.inputs + schedule.outputs;
  const List<int32_t> numbers =
      ir::range(0, ports.size()).map([](int64_t i) { return static_cast<int32_t>(i); });
  const auto values =
      list(builder, ports.map([&](const Port& port) { return write_value(builder, port.view); }));
  const auto inputs = list(builder, numbers.before(schedule.inputs.size()));
  const auto outputs = list(builder, numbers.from(schedule.inputs.size()));
  const auto call = pte::CreateDelegateCall(builder, 0, list(builder, numbers));
  const auto instructions =
      list(builder, std::vector{pte::CreateInstruction(builder, pte::Operation::DelegateCall, call.Union())});
  const auto no_values = list<int32_t>(builder);
  const auto chains =
      list(builder, std::vector{pte::CreateChain(builder, no_values, no_values, instructions)});
  const auto nothing = list<Offset<pte::Option>>(builder);
  const auto backend = builder.CreateString(format::kBackendName.data(), format::kBackendName.size());
  const auto delegates =
      list(builder, std::vector{pte::CreateDelegate(
                        builder, backend, pte::CreatePayloadReference(builder, 0, payload), nothing)});
  const auto no_operators = list<Offset<pte::Operator>>(builder);
  const auto no_arenas = list<int64_t>(builder, {0});
  return pte::CreateMethod(builder, builder.CreateString(name), 0, values, inputs, outputs, chains,
                           no_operators, delegates, no_arenas);
}

/// Everything before the weights. Its length does not depend on any offset, or on `weight_bytes`.
std::string write_head(const std::list<ir::Graph>& graphs, const List<Schedule>& schedules,
                       int64_t weight_bytes) {
  FlatBufferBuilder builder;
  builder.ForceDefaults(true);
  List<Offset<pte::Method>> methods;
  List<Offset<pte::Payload>> payloads;
  for (const ir::Graph& graph : graphs) {
    const Schedule& schedule = schedules[methods.size()];
    const Bytes plan = write_plan(schedule);
    builder.ForceVectorAlignment(plan.size(), 1, kPlanAlignment);
    payloads.push_back(pte::CreatePayload(
        builder, builder.CreateVector(reinterpret_cast<const uint8_t*>(plan.data()), plan.size())));
    methods.push_back(write_method(builder, graph.name, schedule, methods.size()));
  }
  // ExecuTorch wants a segment of constants, even an empty one.
  const auto segments = list(
      builder, std::vector{pte::CreateSegment(builder, 0, 0), pte::CreateSegment(builder, 0, weight_bytes)});
  const auto constants = pte::CreateSegmentParts(builder, 0, list<uint64_t>(builder, {0}));
  const auto named =
      list(builder,
           std::vector{pte::CreateNamedSegment(
               builder, builder.CreateString(format::kWeightsName.data(), format::kWeightsName.size()), 1)});
  const auto method_list = list(builder, methods);
  pte::FinishProgramBuffer(builder, pte::CreateProgram(builder, 0, method_list, 0, list(builder, payloads),
                                                       segments, constants, 0, named));
  return with_header(builder, weight_bytes);
}

}  // namespace

std::string with_header(const FlatBufferBuilder& builder, int64_t segments_bytes) {
  // The extended header is spliced in after the root's offset and the identifier, which moves the root.
  std::string head(reinterpret_cast<const char*>(builder.GetBufferPointer()), builder.GetSize());
  format::ExtendedHeader header{.program_bytes = head.size() + sizeof header,
                                .segments_bytes = static_cast<uint64_t>(segments_bytes)};
  static_assert(sizeof header % kPlanAlignment == 0);
  header.segments_start = round_up(static_cast<int64_t>(header.program_bytes), kAlignment);
  head.insert(format::ExtendedHeader::kPosition, reinterpret_cast<const char*>(&header), sizeof header);
  flatbuffers::WriteScalar<uint32_t>(head.data(),
                                     flatbuffers::ReadScalar<uint32_t>(head.data()) + sizeof header);
  head.resize(header.segments_start);
  return head;
}

Bytes write_file(const std::list<ir::Graph>& methods, List<Schedule>& schedules, bool with_checksum) {
  WeightStore weights(schedules);
  // The head is written once to learn where the weights start, so that they are never copied.
  const int64_t head_bytes = std::ssize(write_head(methods, schedules, 0));
  const os::Allocation file(head_bytes + weights.most_bytes());
  const int64_t weight_bytes = weights.fill(methods, file.data() + head_bytes);
  std::memcpy(file.data(), write_head(methods, schedules, weight_bytes).data(), head_bytes);
  Bytes written = file.first(head_bytes + weight_bytes);
  if (with_checksum) {
    format::Container container;
    throw_if_failed(container.open(written.span));
    host::seal(container, container.weights());
  }
  return written;
}

Bytes write_file(const std::list<ir::Graph>& methods) {
  List<Schedule> schedules;
  for (const ir::Graph& method : methods) schedules.push_back(schedule_method(method));
  return write_file(methods, schedules);
}

}  // namespace rushlight::compiler

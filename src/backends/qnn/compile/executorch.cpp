#include <flatbuffers/flatbuffers.h>

#include "backends/qnn/compile/soc.h"
#include "backends/qnn/run/manifest.h"

namespace rushlight::qnn {
namespace {

using Offset = flatbuffers::Offset<void>;

template <class Number>
std::string bytes_of(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

/// The options of its `QnnBackend`, by the numbers of their fields. It reads each table and text unchecked.
std::string options_for(const Soc& soc) {
  flatbuffers::FlatBufferBuilder builder;
  const auto table = [&](const std::map<int, int32_t>& numbers, const std::map<int, Offset>& children) {
    const flatbuffers::uoffset_t start = builder.StartTable();
    for (const auto& [field, number] : numbers)
      builder.AddElement(flatbuffers::FieldIndexToOffset(field), number);
    for (const auto& [field, child] : children)
      builder.AddOffset(flatbuffers::FieldIndexToOffset(field), child);
    return Offset(builder.EndTable(start));
  };
  constexpr int32_t kHtp = 2;
  const Offset nothing = builder.CreateString("").Union();
  const Offset described =
      table({{0, soc.model}}, {{1, table({{0, soc.architecture}, {1, soc.vtcm_megabytes}}, {})}});
  const Offset backend = table({{0, kHtp}}, {{1, table({}, {})}});
  const Offset packages = table({}, {{0, builder.CreateVector(std::vector<int32_t>()).Union()}});
  builder.Finish(
      table({{3, 1}}, {{0, described}, {1, backend}, {2, nothing}, {10, nothing}, {11, packages}}));
  return {reinterpret_cast<const char*>(builder.GetBufferPointer()), builder.GetSize()};
}

}  // namespace

compiler::Payload for_executorch(const Bytes& context, const std::string& graph, const std::string& method,
                                 const Soc& soc) {
  // ONNX Runtime makes up the graph's name, and has no setting for it. It is stored after its length.
  if (method.size() > graph.size())
    unsupported("for ExecuTorch's QnnBackend, a method's name has at most {} letters", graph.size());
  std::string binary(context.text());
  const std::string stored = bytes_of(static_cast<uint32_t>(graph.size())) + graph;
  std::string renamed = bytes_of(static_cast<uint32_t>(method.size())) + method;
  renamed.resize(stored.size());
  if (binary.find(stored) == std::string::npos)
    unsupported("this version of Qualcomm's compiler stores a graph's name where we cannot set it");
  for (size_t place = 0; (place = binary.find(stored, place)) != std::string::npos;)
    binary.replace(place, stored.size(), renamed);

  // ExecuTorch treats payloads with equal signatures as one context.
  std::string header = std::string(kExecutorchMagic) +
                       bytes_of(uint64_t{std::hash<std::string>()(binary)} >> 1) +
                       bytes_of(uint64_t{binary.size()});
  header.resize(kExecutorchHeaderBytes);
  return {Bytes::holding(header + binary), "qnn_compile_spec=" + options_for(soc)};
}

}  // namespace rushlight::qnn

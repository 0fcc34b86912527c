#include "compiler/partition/partition.h"

#include "ir/ops.h"

namespace rushlight::compiler {

using namespace ir;  // NOLINT(google-build-using-namespace)

void link_partitions(std::list<Graph>& methods, const List<Accelerator>& accelerators, const Dump& dump) {
  struct Call {
    Node* node;
    Partition* partition;
    Payload payload;
  };
  std::map<std::pair<std::string, int64_t>, List<Call>> by_shard;
  for (Graph& method : methods) {
    for_each_node(method.body, [&](Node& node) {
      if (!node.is(kDelegate)) return;
      Partition& partition = method.partitions[node.get(kPartitionNumber)];
      if (partition.shard < 0) return;
      by_shard[{partition.target, partition.shard}].push_back(
          {&node,
           &partition,
           {node.inputs[steps::Delegation::kPayload].node().data, node.get(steps::Delegation::kOptions),
            partition.estimates}});
    });
  }
  for (auto& [key, calls] : by_shard) {
    List<Payload*> payloads;
    for (Call& call : calls) payloads.push_back(&call.payload);
    const int64_t shard = key.second;
    std::ranges::find(accelerators, key.first, &Accelerator::name)
        ->backend->link(payloads, [&](std::string_view extension, std::string_view content) {
          dump(fmt::format("{}.{}", shard, extension), content);
        });
    for (const Call& call : calls) {
      Node& bytes = call.node->inputs[steps::Delegation::kPayload].node();
      bytes.data = call.payload.bytes;
      bytes.outputs[0].shape = {call.payload.bytes.size()};
      call.node->attributes.set({steps::Delegation::kOptions, call.payload.options});
      call.partition->estimates = call.payload.estimates;
    }
  }
}

}  // namespace rushlight::compiler

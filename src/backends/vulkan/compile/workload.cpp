#include "backends/vulkan/compile/workload.h"

#include <set>

#include "backends/vulkan/compile/dispatch.h"
#include "compiler/evaluate.h"
#include "format/shaders_generated.h"
#include "ir/ops.h"
#include "ir/rewrite.h"
#include "ir/strides.h"

namespace rushlight::vulkan {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

/// The input of the first permute, if the node is a second one that undoes it. Otherwise null.
Value before_round_trip(const Node& node) {
  const Node* first = node.is(kPermute) ? made_by(kPermute, node.inputs[0]) : nullptr;
  const bool undoes = first != nullptr && first->get(kPermutation) == inverse(node.get(kPermutation));
  return undoes ? first->inputs[0] : Value();
}

class Writer {
 public:
  Bytes write(const Graph& graph, const compiler::Dump& dump) {
    std::vector<uint32_t> inputs(graph.input_types.size());
    for (const Node& node : graph.body.nodes) {
      if (node.is(kInput)) inputs[node.get(Source::kIndex)] = add_port(Value(const_cast<Node&>(node), 0));
      if (node.is(kTosaCustom)) add_dispatch(node, dump);
    }
    const List<uint32_t> outputs = graph.body.results().map([this](Value x) { return add_port(x); });
    shaders::FinishWorkloadBuffer(
        builder_, shaders::CreateWorkloadDirect(builder_, &resources_, &dispatches_, &inputs, &outputs));
    return Bytes::holding(
        std::string(reinterpret_cast<const char*>(builder_.GetBufferPointer()), builder_.GetSize()));
  }

  /// The value whose memory this one is.
  static Value source_of(Value x) {
    const Node& node = x.node();
    if (node.is_static || node.is(kInput) || node.is(kTosaCustom)) return x;
    const Value earlier = node.is(kReshape) ? node.inputs[0] : before_round_trip(node);
    if (!earlier) unsupported("the target runs only shaders");
    return source_of(earlier);
  }

 private:
  uint32_t add_port(Value x) {
    const Slot buffer{.type = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER};
    return add_resource(x,
                        {buffer.type, format_for(buffer, x.type(), "a tensor").code, {x.count().constant()}});
  }

  uint32_t add_resource(Value x, const Resource& resource) {
    const auto [entry, is_new] = storages_.try_emplace(source_of(x), storages_.size());
    flatbuffers::Offset<flatbuffers::Vector<uint8_t>> data;
    if (is_new && x.node().is_static) {
      const Bytes elements = compiler::evaluate(x);
      if (builder_.GetSize() + elements.size() > INT32_MAX / 2)
        fail(ErrorKind::kInput, "a partition of shaders cannot hold 1 GB of constants");
      data = builder_.CreateVector(reinterpret_cast<const uint8_t*>(elements.data()), elements.size());
    }
    const Sampler& sampler = resource.sampler;
    resources_.push_back(shaders::CreateResource(
        builder_, resource.type, resource.format, builder_.CreateVector(resource.shape), entry->second, data,
        sampler.min_filter, sampler.mag_filter, sampler.address_u, sampler.address_v, sampler.border));
    return resources_.size() - 1;
  }

  void add_dispatch(const Node& node, const compiler::Dump& dump) {
    const Dispatch dispatch = Dispatch::of(node);
    dump(fmt::format("{}.spv", dispatches_.size()), dispatch.spirv);
    const Values values = node.inputs + const_cast<Node&>(node).results();
    std::vector<shaders::Binding> bindings;
    for (const Dispatch::Operand& operand : dispatch.inputs + dispatch.outputs) {
      const int64_t i = std::ssize(bindings);
      bindings.emplace_back(operand.set, operand.number, add_resource(values[i], operand.resource),
                            i >= node.inputs.size());
    }
    std::vector<uint32_t> words(dispatch.spirv.size() / sizeof(uint32_t));
    std::memcpy(words.data(), dispatch.spirv.data(), dispatch.spirv.size());
    dispatches_.push_back(shaders::CreateDispatchDirect(builder_, &words, dispatch.entry_point.c_str(),
                                                        &bindings, dispatch.groups[0], dispatch.groups[1],
                                                        dispatch.groups[2]));
  }

  flatbuffers::FlatBufferBuilder builder_;
  std::vector<flatbuffers::Offset<shaders::Resource>> resources_;
  std::vector<flatbuffers::Offset<shaders::Dispatch>> dispatches_;
  ValueMap<uint32_t> storages_;
};

class OnlyShaders final : public compiler::Backend {
 public:
  std::string_view delegate() const override { return "vulkan"; }

  /// The permutes to and from channels-last become calls of their own. Between two shaders they cancel.
  void prepare(Graph& method) const override {
    const auto cancel = [](const Node& node) {
      return before_round_trip(node) ? Values{before_round_trip(node)} : Values();
    };
    rewrite(method, {{"drop a permute and its inverse", &kPermute, cancel}}, Merge::kWithinCalls);
    std::set<std::shared_ptr<const Origin>> calls;
    for_each_node(method.body, [&](const Node& node) {
      if (node.is(kTosaCustom) && node.origin) calls.insert(node.origin);
    });
    for_each_node(method.body, [&](Node& node) {
      if (!node.is(kTosaCustom) && calls.contains(node.origin))
        node.origin = std::make_shared<Origin>(*node.origin);
    });
  }

  void check(const Graph& group) const override {
    for (const Value x : group.body.results()) Writer::source_of(x);
    for (const Type& type : group.input_types) {
      if (!List<DType>{DType::kFloat32, DType::kFloat16, DType::kInt32, DType::kInt64, DType::kInt16,
                       DType::kInt8, DType::kUint8, DType::kBool}
               .contains(type.dtype))
        unsupported("Vulkan has no {}", name_of(type.dtype));
    }
    compile(group, [](auto...) {});
  }

  compiler::Payload compile(const Graph& partition, const compiler::Dump& dump) const override {
    return {Writer().write(partition, dump)};
  }
};

}  // namespace

Bytes write_workload(const Node& shader) {
  Graph alone{.input_types = shader.inputs.map([](Value x) { return x.type(); }),
              .output_count = shader.outputs.size()};
  const Cursor cursor(alone, alone.body, alone.body.nodes.end(), shader.origin);
  const Values inputs = range(0, shader.inputs.size()).map([&](int64_t i) {
    return emit(kInput, {}, alone.input_types[i], {{Source::kIndex, i}});
  });
  add_node(kYield, add_node(kTosaCustom, inputs, shader.outputs, shader.attributes).results(), {});
  return Writer().write(alone, [](auto...) {});
}

std::shared_ptr<const compiler::Backend> open_only_shaders() { return std::make_shared<OnlyShaders>(); }

}  // namespace rushlight::vulkan

#include "backends/vulkan/run/executor.h"

#include <algorithm>
#include <set>

#include "base/dtype.h"
#include "base/text.h"
#include "base/throw.h"

namespace rushlight::vulkan {
namespace {

void check_ports(std::string_view role, const Workload& workload, const std::vector<uint32_t>& ports,
                 std::span<const Tensor* const> tensors) {
  if (ports.size() != tensors.size())
    malformed("the payload has {} {}s, but the program gives it {}", ports.size(), role, tensors.size());
  for (size_t i = 0; i < ports.size(); ++i) {
    const Resource& resource = workload.resources[ports[i]];
    const Format& format = Format::of(resource.format);
    const Tensor& x = *tensors[i];
    if (resource.bytes() != x.byte_count() || format.channel_bytes != size_of(x.dtype) ||
        (format.number == Format::kFloat) != is_float(x.dtype))
      malformed("the payload's {} {} is [{}] of {}, but the program's is {}[{}]", role, i,
                join(resource.shape), format.name, name_of(x.dtype), join(x.shape()));
  }
}

VkPipelineBindPoint bind_point_of(const Segment& segment) {
  return segment.is_graph ? VK_PIPELINE_BIND_POINT_DATA_GRAPH_ARM : VK_PIPELINE_BIND_POINT_COMPUTE;
}

uint32_t count_of(const auto& items) { return static_cast<uint32_t>(items.size()); }

}  // namespace

Executor::Executor(Device& device, Workload workload, std::span<const Tensor* const> inputs,
                   std::span<const Tensor* const> outputs, bool maps_ports)
    : device_(device), workload_(std::move(workload)), objects_(device) {
  workload_.check();
  check_ports("input", workload_, workload_.inputs, inputs);
  check_ports("output", workload_, workload_.outputs, outputs);
  check_limits(device, workload_);
  const std::lock_guard lock(device.mutex);
  make_storages(maps_ports);
}

void Executor::record(VkCommandBuffer commands) {
  const std::lock_guard lock(device_.mutex);
  commands_ = commands;
  for (const auto& [number, storage] : storages_) storage.record_start(commands_);
  for (const Segment& segment : workload_.segments) record(segment);
  for (const uint32_t output : workload_.outputs) storage_of(output).record_packing(commands_);
}

void Executor::make_storages(bool maps_ports) {
  std::set<uint32_t> used(workload_.inputs.begin(), workload_.inputs.end());
  used.insert(workload_.outputs.begin(), workload_.outputs.end());
  std::set<int64_t> ports;
  for (const uint32_t port : used) ports.insert(workload_.resources[port].storage);
  for (const Segment& segment : workload_.segments) {
    for (const Binding& binding : segment.bindings) used.insert(binding.resource);
  }
  std::map<int64_t, std::vector<const Resource*>> members;
  for (const uint32_t resource : used)
    members[workload_.resources[resource].storage].push_back(&workload_.resources[resource]);
  for (const auto& [number, resources] : members)
    storages_.try_emplace(number, objects_, resources, maps_ports && ports.contains(number));
}

void Executor::record(const Segment& segment) {
  for (const Binding& binding : segment.bindings) {
    if (!binding.is_written)
      storage_of(binding.resource).record_read(commands_, workload_.resources[binding.resource]);
  }
  const VkShaderModuleCreateInfo info{.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                      .codeSize = segment.code.size(),
                                      .pCode = reinterpret_cast<const uint32_t*>(segment.code.data())};
  auto* const code = objects_.make<VkShaderModule>("ShaderModule", info);
  auto* const layout = record_bindings(segment);
  if (segment.is_graph) {
    record_graph(segment, code, layout);
  } else {
    record_shader(segment, code, layout);
  }
  record_barrier(device_, commands_);
  for (const Binding& binding : segment.bindings) {
    if (binding.is_written) storage_of(binding.resource).note_write(workload_.resources[binding.resource]);
  }
}

VkPipelineLayout Executor::record_bindings(const Segment& segment) {
  std::vector<std::vector<VkDescriptorSetLayoutBinding>> slots(1);
  std::vector<VkDescriptorPoolSize> sizes;
  for (const Binding& binding : segment.bindings) {
    const VkDescriptorType type = workload_.resources[binding.resource].type;
    slots.resize(std::max<size_t>(slots.size(), binding.set + 1));
    slots[binding.set].push_back({binding.number, type, 1, VK_SHADER_STAGE_ALL});
    sizes.push_back({type, 1});
  }
  std::vector<VkDescriptorSetLayout> layouts(slots.size());
  std::ranges::transform(slots, layouts.begin(), [this](const auto& set) {
    return objects_.make<VkDescriptorSetLayout>(
        "DescriptorSetLayout",
        VkDescriptorSetLayoutCreateInfo{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                                        .bindingCount = count_of(set),
                                        .pBindings = set.data()});
  });
  auto* const pool = objects_.make<VkDescriptorPool>(
      "DescriptorPool", VkDescriptorPoolCreateInfo{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                                   .maxSets = count_of(layouts),
                                                   .poolSizeCount = count_of(sizes),
                                                   .pPoolSizes = sizes.data()});
  const VkDescriptorSetAllocateInfo info{VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO, nullptr, pool,
                                         count_of(layouts), layouts.data()};
  std::vector<VkDescriptorSet> sets(layouts.size());
  RL_VK_CHECKED(device_, vkAllocateDescriptorSets, &info, sets.data());

  for (const Binding& binding : segment.bindings) {
    const Storage::View& view = view_of(binding.resource);
    const VkWriteDescriptorSetTensorARM tensor{VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET_TENSOR_ARM, nullptr, 1,
                                               &view.tensor};
    const VkWriteDescriptorSet write{.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                     .pNext = view.tensor != VK_NULL_HANDLE ? &tensor : nullptr,
                                     .dstSet = sets[binding.set],
                                     .dstBinding = binding.number,
                                     .descriptorCount = 1,
                                     .descriptorType = view.resource->type,
                                     .pImageInfo = &view.image,
                                     .pBufferInfo = &view.buffer};
    RL_VK(device_, vkUpdateDescriptorSets)(device_.handle, 1, &write, 0, nullptr);
  }
  auto* const layout = objects_.make<VkPipelineLayout>(
      "PipelineLayout", VkPipelineLayoutCreateInfo{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                                   .setLayoutCount = count_of(layouts),
                                                   .pSetLayouts = layouts.data()});
  const auto bind = RL_VK(device_, vkCmdBindDescriptorSets);
  bind(commands_, bind_point_of(segment), layout, 0, count_of(sets), sets.data(), 0, nullptr);
  return layout;
}

void Executor::record_shader(const Segment& segment, VkShaderModule code, VkPipelineLayout layout) {
  const VkComputePipelineCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .module = code,
                .pName = segment.entry_point.c_str()},
      .layout = layout};
  VkPipeline pipeline{};
  RL_VK_CHECKED(device_, vkCreateComputePipelines, {}, 1, &info, nullptr, &pipeline);
  objects_.adopt("vkDestroyPipeline", pipeline);
  RL_VK(device_, vkCmdBindPipeline)(commands_, bind_point_of(segment), pipeline);
  RL_VK(device_, vkCmdDispatch)(commands_, segment.groups[0], segment.groups[1], segment.groups[2]);
}

void Executor::record_graph(const Segment& segment, VkShaderModule code, VkPipelineLayout layout) {
  std::vector<VkDataGraphPipelineResourceInfoARM> resources;
  resources.reserve(segment.bindings.size());
  for (const Binding& binding : segment.bindings)
    resources.push_back({VK_STRUCTURE_TYPE_DATA_GRAPH_PIPELINE_RESOURCE_INFO_ARM,
                         &view_of(binding.resource).description, binding.set, binding.number});
  std::deque<VkTensorDescriptionARM> descriptions;
  std::vector<VkDataGraphPipelineConstantARM> constants;
  constants.reserve(segment.constants.size());
  for (const auto& [id, constant] : segment.constants)
    constants.push_back({VK_STRUCTURE_TYPE_DATA_GRAPH_PIPELINE_CONSTANT_ARM,
                         &descriptions.emplace_back(describe_tensor(constant)), id, constant.data.data()});
  const VkDataGraphPipelineShaderModuleCreateInfoARM graph{
      .sType = VK_STRUCTURE_TYPE_DATA_GRAPH_PIPELINE_SHADER_MODULE_CREATE_INFO_ARM,
      .module = code,
      .pName = segment.entry_point.c_str(),
      .constantCount = count_of(constants),
      .pConstants = constants.data()};
  const VkDataGraphPipelineCreateInfoARM info{VK_STRUCTURE_TYPE_DATA_GRAPH_PIPELINE_CREATE_INFO_ARM,
                                              &graph,
                                              0,
                                              layout,
                                              count_of(resources),
                                              resources.data()};
  VkPipeline pipeline{};
  RL_VK_CHECKED(device_, vkCreateDataGraphPipelinesARM, {}, {}, 1, &info, nullptr, &pipeline);
  auto* const state = make_graph_state(objects_.adopt("vkDestroyPipeline", pipeline));
  RL_VK(device_, vkCmdBindPipeline)(commands_, bind_point_of(segment), pipeline);
  RL_VK(device_, vkCmdDispatchDataGraphARM)(commands_, state, nullptr);
}

VkDataGraphPipelineSessionARM Executor::make_graph_state(VkPipeline pipeline) {
  auto* const state = objects_.make<VkDataGraphPipelineSessionARM>(
      "DataGraphPipelineSessionARM",
      VkDataGraphPipelineSessionCreateInfoARM{
          .sType = VK_STRUCTURE_TYPE_DATA_GRAPH_PIPELINE_SESSION_CREATE_INFO_ARM,
          .dataGraphPipeline = pipeline});
  const VkDataGraphPipelineSessionBindPointRequirementsInfoARM question{
      VK_STRUCTURE_TYPE_DATA_GRAPH_PIPELINE_SESSION_BIND_POINT_REQUIREMENTS_INFO_ARM, nullptr, state};
  const auto ask = RL_VK(device_, vkGetDataGraphPipelineSessionBindPointRequirementsARM);
  uint32_t count = 0;
  check(ask(device_.handle, &question, &count, nullptr), "asking for a graph's memory");
  std::vector<VkDataGraphPipelineSessionBindPointRequirementARM> points(
      count, {VK_STRUCTURE_TYPE_DATA_GRAPH_PIPELINE_SESSION_BIND_POINT_REQUIREMENT_ARM});
  check(ask(device_.handle, &question, &count, points.data()), "asking for a graph's memory");
  for (const auto& point : points) {
    for (uint32_t index = 0; index < point.numObjects; ++index) {
      const VkDataGraphPipelineSessionMemoryRequirementsInfoARM object{
          VK_STRUCTURE_TYPE_DATA_GRAPH_PIPELINE_SESSION_MEMORY_REQUIREMENTS_INFO_ARM, nullptr, state,
          point.bindPoint, index};
      VkMemoryRequirements2 needs{VK_STRUCTURE_TYPE_MEMORY_REQUIREMENTS_2};
      RL_VK(device_, vkGetDataGraphPipelineSessionMemoryRequirementsARM)(device_.handle, &object, &needs);
      if (needs.memoryRequirements.size == 0) continue;
      const VkBindDataGraphPipelineSessionMemoryInfoARM info{
          VK_STRUCTURE_TYPE_BIND_DATA_GRAPH_PIPELINE_SESSION_MEMORY_INFO_ARM,
          nullptr,
          state,
          point.bindPoint,
          index,
          objects_.allocate(needs.memoryRequirements, Memory::kDevice)};
      check(RL_VK(device_, vkBindDataGraphPipelineSessionMemoryARM)(device_.handle, 1, &info),
            "binding a graph's memory");
    }
  }
  return state;
}

}  // namespace rushlight::vulkan

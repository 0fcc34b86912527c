#pragma once

// Vulkan's header, and what we use of three extensions where it lacks them, as Debian's does.
// tests/backends/test_declarations.py holds those against a newer header.

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

// NOLINTBEGIN(readability-identifier-naming, modernize-use-using): the names are Vulkan's.

#ifndef VK_KHR_cooperative_matrix
constexpr auto VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR = static_cast<VkStructureType>(1000506001);
constexpr uint32_t VK_COMPONENT_TYPE_FLOAT16_KHR = 0;
constexpr uint32_t VK_COMPONENT_TYPE_FLOAT32_KHR = 1;
constexpr uint32_t VK_SCOPE_SUBGROUP_KHR = 3;

struct VkCooperativeMatrixPropertiesKHR {
  VkStructureType sType;
  void* pNext;
  uint32_t MSize;
  uint32_t NSize;
  uint32_t KSize;
  uint32_t AType;
  uint32_t BType;
  uint32_t CType;
  uint32_t ResultType;
  VkBool32 saturatingAccumulation;
  uint32_t scope;
};

using PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR =
    VkResult(VKAPI_PTR*)(VkPhysicalDevice, uint32_t*, VkCooperativeMatrixPropertiesKHR*);
#endif

#ifndef VK_ARM_tensors
VK_DEFINE_NON_DISPATCHABLE_HANDLE(VkTensorARM)
VK_DEFINE_NON_DISPATCHABLE_HANDLE(VkTensorViewARM)

constexpr auto VK_STRUCTURE_TYPE_TENSOR_CREATE_INFO_ARM = static_cast<VkStructureType>(1000460000);
constexpr auto VK_STRUCTURE_TYPE_TENSOR_VIEW_CREATE_INFO_ARM = static_cast<VkStructureType>(1000460001);
constexpr auto VK_STRUCTURE_TYPE_BIND_TENSOR_MEMORY_INFO_ARM = static_cast<VkStructureType>(1000460002);
constexpr auto VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET_TENSOR_ARM = static_cast<VkStructureType>(1000460003);
constexpr auto VK_STRUCTURE_TYPE_TENSOR_DESCRIPTION_ARM = static_cast<VkStructureType>(1000460006);
constexpr auto VK_STRUCTURE_TYPE_TENSOR_MEMORY_REQUIREMENTS_INFO_ARM =
    static_cast<VkStructureType>(1000460007);
constexpr auto VK_DESCRIPTOR_TYPE_TENSOR_ARM = static_cast<VkDescriptorType>(1000460000);
constexpr auto VK_FORMAT_R8_BOOL_ARM = static_cast<VkFormat>(1000460000);
constexpr uint32_t VK_TENSOR_TILING_LINEAR_ARM = 1;
constexpr VkFlags64 VK_TENSOR_USAGE_SHADER_BIT_ARM = 0x2;
constexpr VkFlags64 VK_TENSOR_USAGE_DATA_GRAPH_BIT_ARM = 0x20;

struct VkTensorDescriptionARM {
  VkStructureType sType;
  const void* pNext;
  uint32_t tiling;
  VkFormat format;
  uint32_t dimensionCount;
  const int64_t* pDimensions;
  const int64_t* pStrides;
  VkFlags64 usage;
};

struct VkTensorCreateInfoARM {
  VkStructureType sType;
  const void* pNext;
  VkFlags64 flags;
  const VkTensorDescriptionARM* pDescription;
  VkSharingMode sharingMode;
  uint32_t queueFamilyIndexCount;
  const uint32_t* pQueueFamilyIndices;
};

struct VkTensorViewCreateInfoARM {
  VkStructureType sType;
  const void* pNext;
  VkFlags64 flags;
  VkTensorARM tensor;
  VkFormat format;
};

struct VkTensorMemoryRequirementsInfoARM {
  VkStructureType sType;
  const void* pNext;
  VkTensorARM tensor;
};

struct VkBindTensorMemoryInfoARM {
  VkStructureType sType;
  const void* pNext;
  VkTensorARM tensor;
  VkDeviceMemory memory;
  VkDeviceSize memoryOffset;
};

struct VkWriteDescriptorSetTensorARM {
  VkStructureType sType;
  const void* pNext;
  uint32_t tensorViewCount;
  const VkTensorViewARM* pTensorViews;
};

using PFN_vkGetTensorMemoryRequirementsARM = void(VKAPI_PTR*)(VkDevice,
                                                              const VkTensorMemoryRequirementsInfoARM*,
                                                              VkMemoryRequirements2*);
using PFN_vkBindTensorMemoryARM = VkResult(VKAPI_PTR*)(VkDevice, uint32_t, const VkBindTensorMemoryInfoARM*);
#endif

#ifndef VK_ARM_data_graph
VK_DEFINE_NON_DISPATCHABLE_HANDLE(VkDataGraphPipelineSessionARM)

constexpr auto VK_STRUCTURE_TYPE_DATA_GRAPH_PIPELINE_CREATE_INFO_ARM =
    static_cast<VkStructureType>(1000507000);
constexpr auto VK_STRUCTURE_TYPE_DATA_GRAPH_PIPELINE_SESSION_CREATE_INFO_ARM =
    static_cast<VkStructureType>(1000507001);
constexpr auto VK_STRUCTURE_TYPE_DATA_GRAPH_PIPELINE_RESOURCE_INFO_ARM =
    static_cast<VkStructureType>(1000507002);
constexpr auto VK_STRUCTURE_TYPE_DATA_GRAPH_PIPELINE_CONSTANT_ARM = static_cast<VkStructureType>(1000507003);
constexpr auto VK_STRUCTURE_TYPE_DATA_GRAPH_PIPELINE_SESSION_MEMORY_REQUIREMENTS_INFO_ARM =
    static_cast<VkStructureType>(1000507004);
constexpr auto VK_STRUCTURE_TYPE_BIND_DATA_GRAPH_PIPELINE_SESSION_MEMORY_INFO_ARM =
    static_cast<VkStructureType>(1000507005);
constexpr auto VK_STRUCTURE_TYPE_DATA_GRAPH_PIPELINE_SHADER_MODULE_CREATE_INFO_ARM =
    static_cast<VkStructureType>(1000507007);
constexpr auto VK_STRUCTURE_TYPE_DATA_GRAPH_PIPELINE_SESSION_BIND_POINT_REQUIREMENTS_INFO_ARM =
    static_cast<VkStructureType>(1000507011);
constexpr auto VK_STRUCTURE_TYPE_DATA_GRAPH_PIPELINE_SESSION_BIND_POINT_REQUIREMENT_ARM =
    static_cast<VkStructureType>(1000507012);
constexpr auto VK_PIPELINE_BIND_POINT_DATA_GRAPH_ARM = static_cast<VkPipelineBindPoint>(1000507000);
constexpr VkQueueFlags VK_QUEUE_DATA_GRAPH_BIT_ARM = 0x400;

struct VkDataGraphPipelineConstantARM {
  VkStructureType sType;
  const void* pNext;
  uint32_t id;
  const void* pConstantData;
};

struct VkDataGraphPipelineResourceInfoARM {
  VkStructureType sType;
  const void* pNext;
  uint32_t descriptorSet;
  uint32_t binding;
  uint32_t arrayElement;
};

struct VkDataGraphPipelineCreateInfoARM {
  VkStructureType sType;
  const void* pNext;
  VkFlags64 flags;
  VkPipelineLayout layout;
  uint32_t resourceInfoCount;
  const VkDataGraphPipelineResourceInfoARM* pResourceInfos;
};

struct VkDataGraphPipelineShaderModuleCreateInfoARM {
  VkStructureType sType;
  const void* pNext;
  VkShaderModule module;
  const char* pName;
  const VkSpecializationInfo* pSpecializationInfo;
  uint32_t constantCount;
  const VkDataGraphPipelineConstantARM* pConstants;
};

struct VkDataGraphPipelineSessionCreateInfoARM {
  VkStructureType sType;
  const void* pNext;
  VkFlags64 flags;
  VkPipeline dataGraphPipeline;
};

struct VkDataGraphPipelineSessionBindPointRequirementsInfoARM {
  VkStructureType sType;
  const void* pNext;
  VkDataGraphPipelineSessionARM session;
};

struct VkDataGraphPipelineSessionBindPointRequirementARM {
  VkStructureType sType;
  void* pNext;
  uint32_t bindPoint;
  uint32_t bindPointType;
  uint32_t numObjects;
};

struct VkDataGraphPipelineSessionMemoryRequirementsInfoARM {
  VkStructureType sType;
  const void* pNext;
  VkDataGraphPipelineSessionARM session;
  uint32_t bindPoint;
  uint32_t objectIndex;
};

struct VkBindDataGraphPipelineSessionMemoryInfoARM {
  VkStructureType sType;
  const void* pNext;
  VkDataGraphPipelineSessionARM session;
  uint32_t bindPoint;
  uint32_t objectIndex;
  VkDeviceMemory memory;
  VkDeviceSize memoryOffset;
};

using PFN_vkCreateDataGraphPipelinesARM = VkResult(VKAPI_PTR*)(VkDevice, VkDeferredOperationKHR,
                                                               VkPipelineCache, uint32_t,
                                                               const VkDataGraphPipelineCreateInfoARM*,
                                                               const VkAllocationCallbacks*, VkPipeline*);
using PFN_vkGetDataGraphPipelineSessionBindPointRequirementsARM =
    VkResult(VKAPI_PTR*)(VkDevice, const VkDataGraphPipelineSessionBindPointRequirementsInfoARM*, uint32_t*,
                         VkDataGraphPipelineSessionBindPointRequirementARM*);
using PFN_vkGetDataGraphPipelineSessionMemoryRequirementsARM = void(VKAPI_PTR*)(
    VkDevice, const VkDataGraphPipelineSessionMemoryRequirementsInfoARM*, VkMemoryRequirements2*);
using PFN_vkBindDataGraphPipelineSessionMemoryARM =
    VkResult(VKAPI_PTR*)(VkDevice, uint32_t, const VkBindDataGraphPipelineSessionMemoryInfoARM*);
using PFN_vkCmdDispatchDataGraphARM = void(VKAPI_PTR*)(VkCommandBuffer, VkDataGraphPipelineSessionARM,
                                                       const void*);
#endif

// NOLINTEND(readability-identifier-naming, modernize-use-using)

/// A function of an instance or a device, by its name.
#define RL_VK(source, name) reinterpret_cast<PFN_##name>((source).function(#name))

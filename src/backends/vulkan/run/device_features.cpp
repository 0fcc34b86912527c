#include "backends/vulkan/run/device_features.h"

#include <algorithm>
#include <cstddef>
#include <spirv/unified1/spirv.hpp>

#include "backends/vulkan/run/device.h"
#include "base/throw.h"

namespace rushlight::vulkan {
namespace {

constexpr uint32_t kNever = UINT32_MAX;

/// A structure of flags, which came with an extension and may be part of a later Vulkan.
struct Group {
  const char* extension;
  uint32_t core_since;
  int type;  ///< Of its structure, or 0.
  enum Use : uint8_t { kEnabled, kOnlyRead, kGraphsNeedIt, kGraphsUseIt } use = kEnabled;
};

#define RL_TYPE(name) VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##name
constexpr Group kFeatures{nullptr, VK_API_VERSION_1_0, RL_TYPE(FEATURES_2)};
constexpr Group k16BitStorageFeatures{nullptr, VK_API_VERSION_1_1, RL_TYPE(16BIT_STORAGE_FEATURES)};
constexpr Group kVariablePointersFeatures{nullptr, VK_API_VERSION_1_1, RL_TYPE(VARIABLE_POINTERS_FEATURES)};
constexpr Group kSubgroupProperties{nullptr, VK_API_VERSION_1_1, RL_TYPE(SUBGROUP_PROPERTIES),
                                    Group::kOnlyRead};
constexpr Group k8BitStorageFeatures{"VK_KHR_8bit_storage", VK_API_VERSION_1_2,
                                     RL_TYPE(8BIT_STORAGE_FEATURES)};
constexpr Group kShaderFloat16Int8Features{"VK_KHR_shader_float16_int8", VK_API_VERSION_1_2,
                                           RL_TYPE(SHADER_FLOAT16_INT8_FEATURES)};
constexpr Group kShaderAtomicInt64Features{"VK_KHR_shader_atomic_int64", VK_API_VERSION_1_2,
                                           RL_TYPE(SHADER_ATOMIC_INT64_FEATURES)};
constexpr Group kVulkanMemoryModelFeatures{"VK_KHR_vulkan_memory_model", VK_API_VERSION_1_2,
                                           RL_TYPE(VULKAN_MEMORY_MODEL_FEATURES)};
constexpr Group kFloatControlsProperties{"VK_KHR_shader_float_controls", VK_API_VERSION_1_2,
                                         RL_TYPE(FLOAT_CONTROLS_PROPERTIES), Group::kOnlyRead};
constexpr Group kShaderIntegerDotProductFeatures{"VK_KHR_shader_integer_dot_product", VK_API_VERSION_1_3,
                                                 RL_TYPE(SHADER_INTEGER_DOT_PRODUCT_FEATURES)};
constexpr Group kShaderAtomicFloatFeaturesEXT{"VK_EXT_shader_atomic_float", kNever,
                                              RL_TYPE(SHADER_ATOMIC_FLOAT_FEATURES_EXT)};
constexpr Group kShaderAtomicFloat2FeaturesEXT{"VK_EXT_shader_atomic_float2", kNever,
                                               RL_TYPE(SHADER_ATOMIC_FLOAT_2_FEATURES_EXT)};
constexpr Group kSpirv14{"VK_KHR_spirv_1_4", VK_API_VERSION_1_2, 0};
constexpr Group kVulkan12{nullptr, VK_API_VERSION_1_2, 0};
constexpr Group kVulkan13{nullptr, VK_API_VERSION_1_3, 0};
// These are newer than the headers that we ask for.
constexpr Group kCooperativeMatrix{"VK_KHR_cooperative_matrix", kNever, 1000506000};
constexpr Group kTensors{"VK_ARM_tensors", kNever, 1000460009, Group::kGraphsNeedIt};
constexpr Group kDataGraph{"VK_ARM_data_graph", kNever, 1000507006, Group::kGraphsNeedIt};
constexpr Group kReplicated{"VK_EXT_shader_replicated_composites", kNever, 1000564000, Group::kGraphsUseIt};

/// What a device is made with, beside `kFeatures`.
constexpr Group kGroups[] = {
    k16BitStorageFeatures,
    kVariablePointersFeatures,
    k8BitStorageFeatures,
    kShaderFloat16Int8Features,
    kShaderAtomicInt64Features,
    kVulkanMemoryModelFeatures,
    kFloatControlsProperties,
    kShaderIntegerDotProductFeatures,
    kShaderAtomicFloatFeaturesEXT,
    kShaderAtomicFloat2FeaturesEXT,
    kSpirv14,
    kCooperativeMatrix,
    kTensors,
    kDataGraph,
    kReplicated,
    // No capability announces that a shader uses these.
    {"VK_EXT_scalar_block_layout", VK_API_VERSION_1_2, RL_TYPE(SCALAR_BLOCK_LAYOUT_FEATURES)},
    {"VK_KHR_shader_subgroup_extended_types", VK_API_VERSION_1_2,
     RL_TYPE(SHADER_SUBGROUP_EXTENDED_TYPES_FEATURES)},
    {"VK_KHR_maintenance4", VK_API_VERSION_1_3, RL_TYPE(MAINTENANCE_4_FEATURES)},
    {"VK_KHR_zero_initialize_workgroup_memory", VK_API_VERSION_1_3,
     RL_TYPE(ZERO_INITIALIZE_WORKGROUP_MEMORY_FEATURES)},
    {"VK_KHR_shader_non_semantic_info", VK_API_VERSION_1_3, 0},
    {"VK_KHR_maintenance5", kNever, 1000470000, Group::kGraphsUseIt},
    {"VK_KHR_deferred_host_operations", kNever, 0, Group::kGraphsUseIt}};

/// A row of the table of capabilities in Vulkan's appendix on SPIR-V. Any one row for a capability allows it.
struct Need {
  uint32_t capability;
  const char* name;
  const Group* group = &kFeatures;
  size_t word = 0;
  uint32_t bits = 0;  ///< Of which that word must have one, unless there are none.
};

constexpr size_t word_at(size_t offset) { return (offset - sizeof(VkBaseOutStructure)) / sizeof(uint32_t); }

#define RL_CORE(capability, flag)                                      \
  Need {                                                               \
    spv::Capability##capability, #flag, &kFeatures,                    \
        offsetof(VkPhysicalDeviceFeatures, flag) / sizeof(uint32_t), 1 \
  }
#define RL_FLAG(capability, group, flag) \
  Need { spv::Capability##capability, #flag, &k##group, word_at(offsetof(VkPhysicalDevice##group, flag)), 1 }
#define RL_SUBGROUP(capability, bit)                                                                      \
  Need {                                                                                                  \
    spv::CapabilityGroupNonUniform##capability, "VK_SUBGROUP_FEATURE_" #bit "_BIT", &kSubgroupProperties, \
        word_at(offsetof(VkPhysicalDeviceSubgroupProperties, supportedOperations)),                       \
        VK_SUBGROUP_FEATURE_##bit##_BIT                                                                   \
  }
#define RL_FLOAT_CONTROL(capability)                                         \
  RL_FLAG(capability, FloatControlsProperties, shader##capability##Float32), \
      RL_FLAG(capability, FloatControlsProperties, shader##capability##Float16)

constexpr Need kNeeds[] = {
    {spv::CapabilityMatrix},
    {spv::CapabilityShader},
    {spv::CapabilityImageQuery},
    {spv::CapabilityDerivativeControl},
    {spv::CapabilityStorageImageExtendedFormats},
    {spv::CapabilityDeviceGroup},
    {spv::CapabilityShaderNonUniform, "shaderNonUniform of Vulkan 1.2", &kVulkan12},
    RL_CORE(Float64, shaderFloat64),
    RL_CORE(Int64, shaderInt64),
    RL_CORE(Int16, shaderInt16),
    RL_CORE(ImageGatherExtended, shaderImageGatherExtended),
    RL_CORE(StorageImageReadWithoutFormat, shaderStorageImageReadWithoutFormat),
    RL_CORE(StorageImageWriteWithoutFormat, shaderStorageImageWriteWithoutFormat),
    {spv::CapabilityStorageImageReadWithoutFormat, "", &kVulkan13},
    {spv::CapabilityStorageImageWriteWithoutFormat, "", &kVulkan13},
    RL_FLAG(Float16, ShaderFloat16Int8Features, shaderFloat16),
    RL_FLAG(Int8, ShaderFloat16Int8Features, shaderInt8),
    RL_FLAG(StorageBuffer16BitAccess, 16BitStorageFeatures, storageBuffer16BitAccess),
    RL_FLAG(UniformAndStorageBuffer16BitAccess, 16BitStorageFeatures, uniformAndStorageBuffer16BitAccess),
    RL_FLAG(StorageBuffer8BitAccess, 8BitStorageFeatures, storageBuffer8BitAccess),
    RL_FLAG(UniformAndStorageBuffer8BitAccess, 8BitStorageFeatures, uniformAndStorageBuffer8BitAccess),
    RL_FLAG(VariablePointersStorageBuffer, VariablePointersFeatures, variablePointersStorageBuffer),
    RL_FLAG(VariablePointers, VariablePointersFeatures, variablePointers),
    RL_FLAG(Int64Atomics, ShaderAtomicInt64Features, shaderBufferInt64Atomics),
    RL_FLAG(Int64Atomics, ShaderAtomicInt64Features, shaderSharedInt64Atomics),
    RL_FLAG(VulkanMemoryModel, VulkanMemoryModelFeatures, vulkanMemoryModel),
    RL_FLAG(VulkanMemoryModelDeviceScope, VulkanMemoryModelFeatures, vulkanMemoryModelDeviceScope),
    RL_FLAG(DotProduct, ShaderIntegerDotProductFeatures, shaderIntegerDotProduct),
    RL_FLAG(DotProductInputAll, ShaderIntegerDotProductFeatures, shaderIntegerDotProduct),
    RL_FLAG(DotProductInput4x8Bit, ShaderIntegerDotProductFeatures, shaderIntegerDotProduct),
    RL_FLAG(DotProductInput4x8BitPacked, ShaderIntegerDotProductFeatures, shaderIntegerDotProduct),
    RL_FLAG(AtomicFloat32AddEXT, ShaderAtomicFloatFeaturesEXT, shaderBufferFloat32AtomicAdd),
    RL_FLAG(AtomicFloat32AddEXT, ShaderAtomicFloatFeaturesEXT, shaderSharedFloat32AtomicAdd),
    RL_FLAG(AtomicFloat16AddEXT, ShaderAtomicFloat2FeaturesEXT, shaderBufferFloat16AtomicAdd),
    RL_FLAG(AtomicFloat32MinMaxEXT, ShaderAtomicFloat2FeaturesEXT, shaderBufferFloat32AtomicMinMax),
    RL_FLOAT_CONTROL(DenormPreserve),
    RL_FLOAT_CONTROL(DenormFlushToZero),
    RL_FLOAT_CONTROL(SignedZeroInfNanPreserve),
    RL_FLOAT_CONTROL(RoundingModeRTE),
    RL_FLOAT_CONTROL(RoundingModeRTZ),
    RL_SUBGROUP(, BASIC),
    RL_SUBGROUP(Vote, VOTE),
    RL_SUBGROUP(Arithmetic, ARITHMETIC),
    RL_SUBGROUP(Ballot, BALLOT),
    RL_SUBGROUP(Shuffle, SHUFFLE),
    RL_SUBGROUP(ShuffleRelative, SHUFFLE_RELATIVE),
    RL_SUBGROUP(Clustered, CLUSTERED),
    RL_SUBGROUP(Quad, QUAD),
    {kCapabilityCooperativeMatrix, "cooperativeMatrix", &kCooperativeMatrix, 0, 1},
    {6024, "shaderReplicatedComposites", &kReplicated, 0, 1},
    {4174, "VK_ARM_tensors", &kTensors}};

bool offers(const Instance& instance, VkPhysicalDevice physical, std::string_view name) {
  return std::ranges::any_of(enumerate<VkExtensionProperties>(
                                 RL_VK(instance, vkEnumerateDeviceExtensionProperties), physical, nullptr),
                             [&](const VkExtensionProperties& each) { return name == each.extensionName; });
}

}  // namespace

bool has_own_graphs(const Instance& instance, VkPhysicalDevice physical) {
  return offers(instance, physical, kTensors.extension) && offers(instance, physical, kDataGraph.extension);
}

Features::Features(const Instance& instance, VkPhysicalDevice physical, bool with_graphs) {
  VkPhysicalDeviceProperties properties;
  RL_VK(instance, vkGetPhysicalDeviceProperties)(physical, &properties);
  version_ = properties.apiVersion;
  const auto get_features = RL_VK(instance, vkGetPhysicalDeviceFeatures2);
  const auto flags_of = [&](const Group& group) {
    Flags flags{static_cast<VkStructureType>(group.type)};
    VkPhysicalDeviceFeatures2 features{RL_TYPE(FEATURES_2), &flags};
    VkPhysicalDeviceProperties2 more{RL_TYPE(PROPERTIES_2), &flags};
    if (group.use == Group::kOnlyRead) {
      RL_VK(instance, vkGetPhysicalDeviceProperties2)(physical, &more);
    } else {
      get_features(physical, group.type == kFeatures.type
                                 ? reinterpret_cast<VkPhysicalDeviceFeatures2*>(&flags)
                                 : &features);
    }
    return flags;
  };

  // From 1.2 on, one structure for each version holds what it took in, and may not be chained with those.
  const bool has_collections = version_ >= VK_API_VERSION_1_2;
  if (has_collections) {
    ask_for(RL_TYPE(VULKAN_1_1_FEATURES));
    ask_for(RL_TYPE(VULKAN_1_2_FEATURES));
  }
  if (version_ >= VK_API_VERSION_1_3) ask_for(RL_TYPE(VULKAN_1_3_FEATURES));
  const auto has = [&](const Group& group) {
    if (version_ >= group.core_since) return true;
    if (group.extension == nullptr || (group.use >= Group::kGraphsNeedIt && !with_graphs)) return false;
    return group.use == Group::kGraphsNeedIt || offers(instance, physical, group.extension);
  };
  for (const Group& group : kGroups) {
    if (!has(group)) continue;
    const bool is_core = version_ >= group.core_since;
    if (!is_core) extensions_.push_back(group.extension);
    if (group.type != 0 && group.use != Group::kOnlyRead && !(is_core && has_collections))
      ask_for(group.type);
  }
  for (const Need& need : kNeeds) {
    if (has(*need.group) && (need.bits == 0 || (flags_of(*need.group).words[need.word] & need.bits) != 0))
      capabilities_.insert(need.capability);
  }
  if (has(kFloatControlsProperties)) {
    VkPhysicalDeviceFloatControlsProperties own{RL_TYPE(FLOAT_CONTROLS_PROPERTIES)};
    VkPhysicalDeviceProperties2 all{RL_TYPE(PROPERTIES_2), &own};
    RL_VK(instance, vkGetPhysicalDeviceProperties2)(physical, &all);
    float_controls = {own.shaderSignedZeroInfNanPreserveFloat32 == VK_TRUE,
                      (own.shaderRoundingModeRTEFloat16 & own.shaderRoundingModeRTEFloat32) == VK_TRUE};
  }
  // Among them is robust access, so a shader that strays past a buffer harms nothing else.
  ask_for(kFeatures.type);
  get_features(physical, reinterpret_cast<VkPhysicalDeviceFeatures2*>(&chain_.front()));
  if (version_ >= VK_API_VERSION_1_3 && capabilities_.contains(kCapabilityCooperativeMatrix))
    find_matrices(instance, physical);
}

void Features::find_matrices(const Instance& instance, VkPhysicalDevice physical) {
  // For SPIR-V 1.6 a driver may choose any of its sizes, and a work group must fill the largest.
  VkPhysicalDeviceSubgroupSizeControlProperties subgroups{RL_TYPE(SUBGROUP_SIZE_CONTROL_PROPERTIES)};
  VkPhysicalDeviceProperties2 properties{RL_TYPE(PROPERTIES_2), &subgroups};
  RL_VK(instance, vkGetPhysicalDeviceProperties2)(physical, &properties);
  subgroup_size_ = subgroups.maxSubgroupSize;
  const auto list = RL_VK(instance, vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR);
  uint32_t count = 0;
  if (list == nullptr || list(physical, &count, nullptr) != VK_SUCCESS) return;
  std::vector<VkCooperativeMatrixPropertiesKHR> kinds(count,
                                                      {VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR});
  list(physical, &count, kinds.data());
  for (const VkCooperativeMatrixPropertiesKHR& kind : kinds) {
    if (kind.MSize == kind.NSize && kind.MSize == kind.KSize && kind.scope == VK_SCOPE_SUBGROUP_KHR &&
        kind.AType == VK_COMPONENT_TYPE_FLOAT16_KHR && kind.BType == kind.AType &&
        kind.CType == VK_COMPONENT_TYPE_FLOAT32_KHR && kind.ResultType == kind.CType)
      matrix_sides_.insert(kind.MSize);
  }
}

void Features::ask_for(int type) {
  chain_.push_front({static_cast<VkStructureType>(type), chain_.empty() ? nullptr : &chain_.front()});
}

uint32_t Features::spirv_version() const {
  if (version_ >= VK_API_VERSION_1_2) return version_ >= VK_API_VERSION_1_3 ? 6 : 5;
  return std::ranges::count(extensions_, std::string_view(kSpirv14.extension)) > 0 ? 4 : 3;
}

void Features::require(uint32_t capability) const {
  if (capabilities_.contains(capability)) return;
  const Need* need = std::ranges::find(kNeeds, capability, &Need::capability);
  if (need == std::end(kNeeds))
    unsupported("a shader declares SPIR-V's capability {}, for which Rushlight enables no feature",
                capability);
  unsupported("a shader needs the feature {}, which this GPU lacks", need->name);
}

}  // namespace rushlight::vulkan

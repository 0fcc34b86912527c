// A Vulkan driver that passes all on to lavapipe, but seems to be another. Layers lie above a driver, so the
// validation layer believes it too. The variable OTHER_GPU has words that say how it differs:
//
//   old                                   it has version 1.1
//   least                                 its limits are the standard's minimums
//   no_halves, no_dots, no_subgroups      it lacks the feature
//   discrete, integrated                  its type
//   lost, full                            submitting fails, or taking a megabyte does
//   counting                              it prints each submission, recording and filled pipeline cache

#include <dlfcn.h>
#include <vulkan/vk_icd.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace {

bool is(std::string_view word) {
  const char* words = std::getenv("OTHER_GPU");  // NOLINT(concurrency-mt-unsafe)
  return words != nullptr && std::string_view(words).find(word) != std::string_view::npos;
}

template <class Function>
Function from_lavapipe(const char* name) {
  static void* const kLibrary = dlopen("libvulkan_lvp.so", RTLD_NOW | RTLD_LOCAL);
  return reinterpret_cast<Function>(dlsym(kLibrary, name));
}

template <class Function>
Function original = nullptr;

template <class Structure>
Structure* find(void* chain, VkStructureType type) {
  auto* each = static_cast<VkBaseOutStructure*>(chain);
  while (each != nullptr && each->sType != type) each = each->pNext;
  return reinterpret_cast<Structure*>(each);
}

#define RL_FIND(name, type, chain) \
  find<VkPhysicalDevice##name>(chain, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##type)

void change(VkPhysicalDeviceProperties& properties) {
  if (is("old")) properties.apiVersion = VK_API_VERSION_1_1;
  if (is("discrete")) properties.deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
  if (is("integrated")) properties.deviceType = VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
  if (!is("least")) return;
  VkPhysicalDeviceLimits& limits = properties.limits;
  limits.maxComputeWorkGroupInvocations = limits.maxComputeWorkGroupSize[0] =
      limits.maxComputeWorkGroupSize[1] = 128;
  limits.maxComputeWorkGroupSize[2] = 64;
  for (uint32_t& count : limits.maxComputeWorkGroupCount) count = 65535;
  limits.maxComputeSharedMemorySize = 16384;
  limits.maxPerStageDescriptorStorageBuffers = limits.maxBoundDescriptorSets = 4;
  limits.maxPushConstantsSize = 128;
  limits.maxStorageBufferRange = 1 << 27;
  limits.maxMemoryAllocationCount = 4096;
  limits.minStorageBufferOffsetAlignment = 256;
  limits.timestampComputeAndGraphics = VK_FALSE;
}

VKAPI_ATTR void VKAPI_CALL get_properties(VkPhysicalDevice device, VkPhysicalDeviceProperties* properties) {
  original<PFN_vkGetPhysicalDeviceProperties>(device, properties);
  change(*properties);
}

VKAPI_ATTR void VKAPI_CALL get_properties2(VkPhysicalDevice device, VkPhysicalDeviceProperties2* properties) {
  original<PFN_vkGetPhysicalDeviceProperties2>(device, properties);
  change(properties->properties);
  if (!is("no_subgroups")) return;
  if (auto* own = RL_FIND(SubgroupProperties, SUBGROUP_PROPERTIES, properties))
    own->supportedOperations = VK_SUBGROUP_FEATURE_BASIC_BIT;
  if (auto* all = RL_FIND(Vulkan11Properties, VULKAN_1_1_PROPERTIES, properties))
    all->subgroupSupportedOperations = VK_SUBGROUP_FEATURE_BASIC_BIT;
}

VKAPI_ATTR void VKAPI_CALL get_features2(VkPhysicalDevice device, VkPhysicalDeviceFeatures2* features) {
  original<PFN_vkGetPhysicalDeviceFeatures2>(device, features);
  if (is("no_halves")) {
    if (auto* own = RL_FIND(ShaderFloat16Int8Features, SHADER_FLOAT16_INT8_FEATURES, features))
      own->shaderFloat16 = VK_FALSE;
    if (auto* all = RL_FIND(Vulkan12Features, VULKAN_1_2_FEATURES, features)) all->shaderFloat16 = VK_FALSE;
  }
  if (is("no_dots")) {
    if (auto* own = RL_FIND(ShaderIntegerDotProductFeatures, SHADER_INTEGER_DOT_PRODUCT_FEATURES, features))
      own->shaderIntegerDotProduct = VK_FALSE;
    if (auto* all = RL_FIND(Vulkan13Features, VULKAN_1_3_FEATURES, features))
      all->shaderIntegerDotProduct = VK_FALSE;
  }
}

VKAPI_ATTR VkResult VKAPI_CALL submit(VkQueue queue, uint32_t count, const VkSubmitInfo* work,
                                      VkFence fence) {
  if (is("counting")) std::puts("submission");
  return is("lost") ? VK_ERROR_DEVICE_LOST : original<PFN_vkQueueSubmit>(queue, count, work, fence);
}

VKAPI_ATTR VkResult VKAPI_CALL begin(VkCommandBuffer commands, const VkCommandBufferBeginInfo* info) {
  if (is("counting")) std::puts("recording");
  return original<PFN_vkBeginCommandBuffer>(commands, info);
}

VKAPI_ATTR VkResult VKAPI_CALL make_cache(VkDevice device, const VkPipelineCacheCreateInfo* info,
                                          const VkAllocationCallbacks* allocator, VkPipelineCache* cache) {
  if (is("counting") && info->initialDataSize > 0) std::puts("cached");
  return original<PFN_vkCreatePipelineCache>(device, info, allocator, cache);
}

VKAPI_ATTR VkResult VKAPI_CALL allocate(VkDevice device, const VkMemoryAllocateInfo* info,
                                        const VkAllocationCallbacks* allocator, VkDeviceMemory* memory) {
  if (is("full") && info->allocationSize >= 1 << 20) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
  return original<PFN_vkAllocateMemory>(device, info, allocator, memory);
}

template <class Function>
PFN_vkVoidFunction replace(PFN_vkVoidFunction theirs, Function ours) {
  original<Function> = reinterpret_cast<Function>(theirs);
  return reinterpret_cast<PFN_vkVoidFunction>(ours);
}

VKAPI_ATTR PFN_vkVoidFunction VKAPI_CALL find_in_device(VkDevice device, const char* name) {
  const PFN_vkVoidFunction theirs = original<PFN_vkGetDeviceProcAddr>(device, name);
  const std::string_view wanted = theirs != nullptr ? name : "";
  if (wanted == "vkQueueSubmit") return replace(theirs, submit);
  if (wanted == "vkBeginCommandBuffer") return replace(theirs, begin);
  if (wanted == "vkCreatePipelineCache") return replace(theirs, make_cache);
  if (wanted == "vkAllocateMemory") return replace(theirs, allocate);
  return theirs;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name): the
// loader's.
extern "C" {

[[gnu::visibility("default")]] VKAPI_ATTR VkResult VKAPI_CALL
vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t* version) {
  return from_lavapipe<PFN_vkNegotiateLoaderICDInterfaceVersion>(__func__)(version);
}

[[gnu::visibility("default")]] VKAPI_ATTR PFN_vkVoidFunction VKAPI_CALL
vk_icdGetInstanceProcAddr(VkInstance instance, const char* name) {
  const PFN_vkVoidFunction theirs = from_lavapipe<PFN_vkGetInstanceProcAddr>(__func__)(instance, name);
  const std::string_view wanted = theirs != nullptr ? name : "";
  if (wanted == "vkGetPhysicalDeviceProperties") return replace(theirs, get_properties);
  if (wanted.starts_with("vkGetPhysicalDeviceProperties2")) return replace(theirs, get_properties2);
  if (wanted.starts_with("vkGetPhysicalDeviceFeatures2")) return replace(theirs, get_features2);
  if (wanted == "vkGetDeviceProcAddr") return replace(theirs, find_in_device);
  return theirs;
}
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

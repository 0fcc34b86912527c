// A Vulkan driver that passes all on to lavapipe, but reports version 1.1. With the variable WITHOUT_HALVES,
// it also has no arithmetic in float16. Layers lie above a driver, so the validation layer believes it too.

#include <dlfcn.h>
#include <vulkan/vk_icd.h>

#include <cstdlib>
#include <string_view>

namespace {

template <class Function>
Function from_lavapipe(const char* name) {
  static void* const kLibrary = dlopen("libvulkan_lvp.so", RTLD_NOW | RTLD_LOCAL);
  return reinterpret_cast<Function>(dlsym(kLibrary, name));
}

template <class Function>
Function original = nullptr;

VKAPI_ATTR void VKAPI_CALL get_properties(VkPhysicalDevice device, VkPhysicalDeviceProperties* properties) {
  original<PFN_vkGetPhysicalDeviceProperties>(device, properties);
  properties->apiVersion = VK_API_VERSION_1_1;
}

VKAPI_ATTR void VKAPI_CALL get_properties2(VkPhysicalDevice device, VkPhysicalDeviceProperties2* properties) {
  original<PFN_vkGetPhysicalDeviceProperties2>(device, properties);
  properties->properties.apiVersion = VK_API_VERSION_1_1;
}

VKAPI_ATTR void VKAPI_CALL get_features2(VkPhysicalDevice device, VkPhysicalDeviceFeatures2* features) {
  original<PFN_vkGetPhysicalDeviceFeatures2>(device, features);
  for (auto* each = static_cast<VkBaseOutStructure*>(features->pNext); each != nullptr; each = each->pNext) {
    if (each->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_FLOAT16_INT8_FEATURES &&
        std::getenv("WITHOUT_HALVES") != nullptr)  // NOLINT(concurrency-mt-unsafe)
      reinterpret_cast<VkPhysicalDeviceShaderFloat16Int8Features*>(each)->shaderFloat16 = VK_FALSE;
  }
}

template <class Function>
PFN_vkVoidFunction replace(PFN_vkVoidFunction theirs, Function ours) {
  original<Function> = reinterpret_cast<Function>(theirs);
  return reinterpret_cast<PFN_vkVoidFunction>(ours);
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
  return theirs;
}
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

// The system's loader finds layers only through the environment, which a library must not change. So we chain
// Arm's two ourselves, as the loader would, with the loader as the last link.

#include "backends/vgf/run/emulation.h"

#include <vulkan/vk_layer.h>

#include <algorithm>

#include "base/throw.h"
#include "os/library.h"
#include "process/tools.h"

namespace rushlight::vulkan {
namespace {

using os::Library;

struct Layer {
  PFN_vkGetInstanceProcAddr find_in_instance;
  PFN_vkGetDeviceProcAddr find_in_device;
  PFN_GetPhysicalDeviceProcAddr find_in_physical_device;
};

Layer open_layer(const std::string& name) {
  const std::filesystem::path path =
      process::Tool{"emulation_layer", "vgf"}.find_in_package("emulation_layer/deploy/lib/" + name);
  const Library library = Library(path).expect_loaded("Arm's emulation layer");
  return {
      RL_VK(library, vkGetInstanceProcAddr), RL_VK(library, vkGetDeviceProcAddr),
      reinterpret_cast<PFN_GetPhysicalDeviceProcAddr>(library.function("vk_layerGetPhysicalDeviceProcAddr"))};
}

struct Layers {
  Layer graphs = open_layer("libVkLayer_Graph.so");
  Layer tensors = open_layer("libVkLayer_Tensor.so");
};

const Layers& layers() {
  static const Layers kLayers;
  return kLayers;
}

/// The system's loader would refuse the extensions that the layers above it provide.
VKAPI_ATTR VkResult VKAPI_CALL create_driver_device(VkPhysicalDevice physical,
                                                    const VkDeviceCreateInfo* given,
                                                    const VkAllocationCallbacks* allocator,
                                                    VkDevice* device) {
  const auto offered = enumerate<VkExtensionProperties>(
      RL_VK(system_library(), vkEnumerateDeviceExtensionProperties), physical, nullptr);
  std::vector<const char*> names(given->ppEnabledExtensionNames,
                                 given->ppEnabledExtensionNames + given->enabledExtensionCount);
  std::erase_if(names, [&](std::string_view name) {
    return std::ranges::none_of(
        offered, [&](const VkExtensionProperties& each) { return name == each.extensionName; });
  });
  VkDeviceCreateInfo info = *given;
  info.enabledExtensionCount = names.size();
  info.ppEnabledExtensionNames = names.data();
  return Loader::of_system().create_device(physical, &info, allocator, device);
}

VKAPI_ATTR PFN_vkVoidFunction VKAPI_CALL find_below_layers(VkInstance instance, const char* name) {
  return std::string_view(name) == "vkCreateDevice"
             ? reinterpret_cast<PFN_vkVoidFunction>(create_driver_device)
             : Loader::of_system().find_in_instance(instance, name);
}

VKAPI_ATTR VkResult VKAPI_CALL create_emulating_instance(const VkInstanceCreateInfo* given,
                                                         const VkAllocationCallbacks* allocator,
                                                         VkInstance* instance) {
  VkLayerInstanceLink last{nullptr, find_below_layers, find_below_layers};
  VkLayerInstanceLink first{&last, layers().tensors.find_in_instance,
                            layers().tensors.find_in_physical_device};
  VkLayerInstanceCreateInfo chain{
      VK_STRUCTURE_TYPE_LOADER_INSTANCE_CREATE_INFO, given->pNext, VK_LAYER_LINK_INFO, {&first}};
  VkInstanceCreateInfo info = *given;
  info.pNext = &chain;
  return reinterpret_cast<PFN_vkCreateInstance>(
      layers().graphs.find_in_instance(nullptr, "vkCreateInstance"))(&info, allocator, instance);
}

VKAPI_ATTR VkResult VKAPI_CALL create_emulating_device(VkPhysicalDevice physical,
                                                       const VkDeviceCreateInfo* given,
                                                       const VkAllocationCallbacks* allocator,
                                                       VkDevice* device) {
  VkLayerDeviceLink last{nullptr, find_below_layers, Loader::of_system().find_in_device};
  VkLayerDeviceLink first{&last, layers().tensors.find_in_instance, layers().tensors.find_in_device};
  VkLayerDeviceCreateInfo chain{
      VK_STRUCTURE_TYPE_LOADER_DEVICE_CREATE_INFO, given->pNext, VK_LAYER_LINK_INFO, {&first}};
  VkDeviceCreateInfo info = *given;
  info.pNext = &chain;
  return reinterpret_cast<PFN_vkCreateDevice>(layers().graphs.find_in_instance(nullptr, "vkCreateDevice"))(
      physical, &info, allocator, device);
}

}  // namespace

const Loader& loader_with_emulation() {
  static const Loader kLoader{layers().graphs.find_in_instance, layers().graphs.find_in_device,
                              create_emulating_instance, create_emulating_device};
  return kLoader;
}

}  // namespace rushlight::vulkan

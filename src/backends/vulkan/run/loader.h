#pragma once

// The ways into Vulkan, which are opened when first used and stay open.

#include <vector>

#include "backends/vulkan/run/api.h"
#include "os/library.h"

namespace rushlight::vulkan {

/// The top of a chain of layers and drivers.
struct Loader {
  PFN_vkGetInstanceProcAddr find_in_instance;
  PFN_vkGetDeviceProcAddr find_in_device;
  PFN_vkCreateInstance create_instance;
  PFN_vkCreateDevice create_device;

  static const Loader& of_system();
};

/// Throws, with the install command, if it is missing.
const os::Library& system_library();

/// Calls one of Vulkan's functions that give a count and then the items.
template <class Item, class Function, class... Arguments>
std::vector<Item> enumerate(Function function, Arguments... arguments) {
  uint32_t count = 0;
  function(arguments..., &count, nullptr);
  std::vector<Item> items(count);
  function(arguments..., &count, items.data());
  items.resize(count);
  return items;
}

}  // namespace rushlight::vulkan

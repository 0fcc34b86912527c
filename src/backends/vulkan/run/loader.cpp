#include "backends/vulkan/run/loader.h"

#include "base/throw.h"

namespace rushlight::vulkan {

using os::Library;

const Library& system_library() {
  static const Library kLibrary = [] {
    for (const char* name : {"libvulkan.so.1", "libvulkan.so", "vulkan-1.dll", "libvulkan.1.dylib"}) {
      if (Library library(name); library.is_loaded()) return library;
    }
    unsupported(
        "the Vulkan loader, libvulkan.so.1, is not installed; on Debian, run: apt install libvulkan1");
  }();
  return kLibrary;
}

const Loader& Loader::of_system() {
  const Library& library = system_library();
  static const Loader kLoader{RL_VK(library, vkGetInstanceProcAddr), RL_VK(library, vkGetDeviceProcAddr),
                              RL_VK(library, vkCreateInstance), RL_VK(library, vkCreateDevice)};
  return kLoader;
}

}  // namespace rushlight::vulkan

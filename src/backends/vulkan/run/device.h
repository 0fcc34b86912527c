#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>

#include "backends/vulkan/run/device_features.h"

namespace rushlight::vulkan {

/// Throws unless the result is a success.
void check(VkResult result, std::string_view doing);

/// Calls a function that takes the device first and gives a result, and throws if that fails.
#define RL_VK_CHECKED(device, name, ...) check(RL_VK(device, name)((device).handle, __VA_ARGS__), #name)

class Instance {
 public:
  explicit Instance(const Loader& loader);
  Instance(const Instance&) = delete;
  Instance& operator=(const Instance&) = delete;
  ~Instance();

  PFN_vkVoidFunction function(const char* name) const { return loader.find_in_instance(handle, name); }

  const Loader& loader;
  VkInstance handle = nullptr;
};

/// A GPU with one queue, which the models of a process share.
class Device {
 public:
  /// `wanted` is as `ModelOptions::gpu`. Throws, saying what to do, if the machine has no such GPU.
  static std::shared_ptr<Device> open(std::string_view wanted);
  /// The same for one that runs graphs, if need be under the layers that `emulation` loads.
  static std::shared_ptr<Device> open_for_graphs(std::string_view wanted, const Loader& (*emulation)());

  Device(std::unique_ptr<Instance> instance, VkPhysicalDevice physical, uint32_t family, bool with_graphs);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device();

  /// Throws if there is none of the name.
  PFN_vkVoidFunction function(const char* name) const;
  VkFormatProperties support_of(VkFormat format) const;
  /// A driver's threads do not survive a fork.
  bool is_inherited() const;
  void refuse_if_inherited() const;
  /// Whether the host's memory is as near to it as any.
  bool shares_memory() const { return properties.deviceType != VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU; }
  /// Submits each on its own, and waits for all.
  void run(std::span<const VkCommandBuffer> commands, VkFence fence);

  VkDevice handle = nullptr;
  uint32_t family;
  Features features;
  VkPhysicalDeviceProperties properties{};
  VkPhysicalDeviceMemoryProperties memory{};
  /// For making and destroying objects, which the emulation layer cannot do in two threads at once.
  std::mutex mutex;
  std::atomic<bool> is_lost = false;

 private:
  std::unique_ptr<Instance> instance_;
  VkPhysicalDevice physical_;
  VkQueue queue_ = nullptr;
  PFN_vkQueueSubmit submit_;
  PFN_vkWaitForFences wait_;
  PFN_vkResetFences reset_;
  int forks_;
};

enum class Memory : uint8_t {
  kDevice,
  kShared,  ///< Near the device, and mapped.
  kHost,    ///< Quick for the host to read.
};

/// Makes a device's objects, and destroys them in reverse order when it goes.
class Objects {
 public:
  explicit Objects(Device& device) : device(device) {}
  Objects(const Objects&) = delete;
  Objects& operator=(const Objects&) = delete;
  ~Objects();

  /// `kind` is what follows "vkCreate" and "vkDestroy".
  template <class Handle, class Info>
  Handle make(const std::string& kind, const Info& info) {
    using Create = VkResult(VKAPI_PTR*)(VkDevice, const Info*, const VkAllocationCallbacks*, Handle*);
    const std::string name = "vkCreate" + kind;
    Handle made{};
    check(reinterpret_cast<Create>(device.function(name.c_str()))(device.handle, &info, nullptr, &made),
          name);
    return adopt("vkDestroy" + kind, made);
  }

  template <class Handle>
  Handle adopt(const std::string& destroyer, Handle made) {
    using Destroy = void(VKAPI_PTR*)(VkDevice, Handle, const VkAllocationCallbacks*);
    const auto destroy = reinterpret_cast<Destroy>(device.function(destroyer.c_str()));
    undo_.emplace_back([this, destroy, made] { destroy(device.handle, made, nullptr); });
    return made;
  }

  /// For shaders and copies. It has no memory yet.
  VkBuffer make_buffer(VkDeviceSize bytes);
  VkDeviceMemory allocate(const VkMemoryRequirements& needs, Memory use);

  Device& device;

 private:
  std::vector<std::function<void()>> undo_;
};

/// Commands that are recorded once, in pieces that are submitted apart.
class Commands {
 public:
  explicit Commands(Device& device);

  /// The piece that is being recorded.
  VkCommandBuffer current();
  /// Ends that piece, if there is one.
  void cut();
  size_t count() const { return pieces_.size(); }

  /// Waits until they have run.
  void run(size_t begin, size_t end) {
    objects_.device.run(std::span(pieces_).subspan(begin, end - begin), fence_);
  }
  void run() { run(0, count()); }

 private:
  Objects objects_;
  VkCommandPool pool_;
  VkFence fence_;
  VkCommandBuffer current_ = nullptr;
  std::vector<VkCommandBuffer> pieces_;
};

/// Makes all that was written so far visible to what follows, the host included.
void record_barrier(const Device& device, VkCommandBuffer commands);

}  // namespace rushlight::vulkan

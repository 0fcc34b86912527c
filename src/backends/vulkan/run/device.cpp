#include "backends/vulkan/run/device.h"

#include <algorithm>
#include <cstdio>
#include <optional>

#include "base/throw.h"
#include "os/platform.h"

namespace rushlight::vulkan {
namespace {

constexpr std::string_view kNoDriver =
    "Vulkan has no device of version 1.1 or later; install your GPU's driver, or on Debian one that uses the "
    "CPU: apt install mesa-vulkan-drivers";

struct Choice {
  VkPhysicalDevice physical;
  uint32_t family;
  VkPhysicalDeviceProperties properties;

  int rank() const {
    return properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 2
           : properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU        ? 0
                                                                         : 1;
  }
};

std::optional<Choice> choose(const Instance& instance, uint32_t version, bool with_own_graphs) {
  std::optional<Choice> best;
  const VkQueueFlags wanted =
      VK_QUEUE_COMPUTE_BIT | (with_own_graphs ? VkQueueFlags{VK_QUEUE_DATA_GRAPH_BIT_ARM} : 0);
  for (VkPhysicalDevice physical :
       enumerate<VkPhysicalDevice>(RL_VK(instance, vkEnumeratePhysicalDevices), instance.handle)) {
    const auto families = enumerate<VkQueueFamilyProperties>(
        RL_VK(instance, vkGetPhysicalDeviceQueueFamilyProperties), physical);
    const auto family = std::ranges::find_if(
        families, [&](const auto& each) { return (each.queueFlags & wanted) == wanted; });
    Choice choice{physical, static_cast<uint32_t>(family - families.begin())};
    RL_VK(instance, vkGetPhysicalDeviceProperties)(physical, &choice.properties);
    const bool fits = family != families.end() && choice.properties.apiVersion >= version &&
                      (!with_own_graphs || has_own_graphs(instance, physical));
    if (fits && (!best || choice.rank() > best->rank())) best = choice;
  }
  return best;
}

std::shared_ptr<Device> open_anew(bool with_graphs) {
  auto instance = std::make_unique<Instance>(Loader::of_system());
  const std::optional<Choice> any = choose(*instance, VK_API_VERSION_1_1, false);
  if (!any) unsupported("{}", kNoDriver);
  std::optional<Choice> choice = with_graphs ? choose(*instance, VK_API_VERSION_1_3, true) : any;
  if (!choice) {
    const std::string_view lack = "the Vulkan driver lacks VK_ARM_data_graph";
    try {
      instance = std::make_unique<Instance>(Loader::with_emulation());
    } catch (const Error& error) {
      unsupported("{}, and it cannot be emulated: {}", lack, error.what());
    }
    choice = choose(*instance, VK_API_VERSION_1_3, false);
    if (!choice) unsupported("{}, and Arm's emulation layer needs Vulkan 1.3; update the driver", lack);
    static std::once_flag said;
    std::call_once(said, [&] {
      fmt::print(stderr, "rushlight: {}, so graphs run in Arm's emulation layer, on {}\n", lack,
                 std::string_view(choice->properties.deviceName));
    });
  }
  return std::make_shared<Device>(std::move(instance), choice->physical, choice->family, with_graphs);
}

}  // namespace

void check(VkResult result, std::string_view doing) {
  if (result == VK_SUCCESS) return;
  const bool is_full = result == VK_ERROR_OUT_OF_HOST_MEMORY || result == VK_ERROR_OUT_OF_DEVICE_MEMORY;
  fail(ErrorKind::kFailure, "{} failed with Vulkan's error {}{}", doing, static_cast<int>(result),
       is_full                          ? ": out of memory"
       : result == VK_ERROR_DEVICE_LOST ? ": the device was lost"
                                        : "");
}

Instance::Instance(const Loader& loader) : loader(loader) {
  const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                      .pEngineName = "Rushlight",
                                      .apiVersion = VK_API_VERSION_1_3};
  const VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                  .pApplicationInfo = &application};
  const VkResult result = loader.create_instance(&info, nullptr, &handle);
  if (result == VK_ERROR_INCOMPATIBLE_DRIVER) unsupported("{}", kNoDriver);
  check(result, "vkCreateInstance");
}

Instance::~Instance() { RL_VK(*this, vkDestroyInstance)(handle, nullptr); }

std::shared_ptr<Device> Device::open(bool with_graphs) {
  static std::mutex guard;
  static std::weak_ptr<Device> known[2];
  const std::lock_guard lock(guard);
  std::shared_ptr<Device> device = known[with_graphs].lock();
  if (!device || device->is_inherited()) known[with_graphs] = device = open_anew(with_graphs);
  return device;
}

Device::Device(std::unique_ptr<Instance> instance, VkPhysicalDevice physical, uint32_t family,
               bool with_graphs)
    : family(family),
      features(*instance, physical, with_graphs),
      instance_(std::move(instance)),
      physical_(physical),
      forks_(os::fork_count()) {
  RL_VK(*instance_, vkGetPhysicalDeviceProperties)(physical, &properties);
  RL_VK(*instance_, vkGetPhysicalDeviceMemoryProperties)(physical, &memory);

  const std::vector<const char*>& extensions = features.extensions();
  const float priority = 1;
  const VkDeviceQueueCreateInfo queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                      .queueFamilyIndex = family,
                                      .queueCount = 1,
                                      .pQueuePriorities = &priority};
  const VkDeviceCreateInfo info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                .pNext = features.chain(),
                                .queueCreateInfoCount = 1,
                                .pQueueCreateInfos = &queue,
                                .enabledExtensionCount = static_cast<uint32_t>(extensions.size()),
                                .ppEnabledExtensionNames = extensions.data()};
  check(instance_->loader.create_device(physical, &info, nullptr, &handle), "vkCreateDevice");
  RL_VK(*this, vkGetDeviceQueue)(handle, family, 0, &queue_);
  submit_ = RL_VK(*this, vkQueueSubmit);
  wait_ = RL_VK(*this, vkWaitForFences);
  reset_ = RL_VK(*this, vkResetFences);
}

Device::~Device() {
  if (is_inherited()) {
    std::ignore = instance_.release();
  } else {
    reinterpret_cast<PFN_vkDestroyDevice>(instance_->loader.find_in_device(handle, "vkDestroyDevice"))(
        handle, nullptr);
  }
}

PFN_vkVoidFunction Device::function(const char* name) const {
  const PFN_vkVoidFunction found = instance_->loader.find_in_device(handle, name);
  if (found == nullptr)
    unsupported("the Vulkan device '{}' has no {}", std::string_view(properties.deviceName), name);
  return found;
}

VkFormatProperties Device::support_of(VkFormat format) const {
  VkFormatProperties support;
  RL_VK(*instance_, vkGetPhysicalDeviceFormatProperties)(physical_, format, &support);
  return support;
}

bool Device::is_inherited() const { return os::fork_count() != forks_; }

void Device::run(VkCommandBuffer commands, VkFence fence) {
  if (is_inherited())
    fail(ErrorKind::kFailure, "a forked process cannot use its parent's GPU; load the model again in it");
  const VkSubmitInfo info{
      .sType = VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &commands};
  {
    const std::lock_guard lock(mutex);
    check(submit_(queue_, 1, &info, fence), "vkQueueSubmit");
  }
  check(wait_(handle, 1, &fence, VK_TRUE, UINT64_MAX), "vkWaitForFences");
  check(reset_(handle, 1, &fence), "vkResetFences");
}

Objects::~Objects() {
  if (device.is_inherited()) return;
  const std::lock_guard lock(device.mutex);
  std::for_each(undo_.rbegin(), undo_.rend(), [](const auto& undo) { undo(); });
}

VkDeviceMemory Objects::allocate(const VkMemoryRequirements& needs, bool for_host) {
  const VkMemoryPropertyFlags needed =
      for_host ? VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT : 0;
  const VkMemoryPropertyFlags liked =
      for_host ? VK_MEMORY_PROPERTY_HOST_CACHED_BIT : VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
  for (const VkMemoryPropertyFlags flags : {needed | liked, needed}) {
    for (uint32_t type = 0; type < device.memory.memoryTypeCount; ++type) {
      if ((needs.memoryTypeBits >> type & 1) == 0 ||
          (device.memory.memoryTypes[type].propertyFlags & flags) != flags)
        continue;
      const VkMemoryAllocateInfo info{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, nullptr, needs.size, type};
      VkDeviceMemory memory{};
      RL_VK_CHECKED(device, vkAllocateMemory, &info, nullptr, &memory);
      return adopt("vkFreeMemory", memory);
    }
  }
  unsupported("the Vulkan device has no memory that suits all the uses of a resource");
}

}  // namespace rushlight::vulkan

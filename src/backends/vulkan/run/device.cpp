#include "backends/vulkan/run/device.h"

#include <algorithm>
#include <cstdio>
#include <map>
#include <utility>

#include "base/function_ref.h"
#include "base/letter_case.h"
#include "base/read_number.h"
#include "base/text.h"
#include "base/throw.h"
#include "os/platform.h"
#include "rushlight/runtime.h"

namespace rushlight {
namespace vulkan {
namespace {

constexpr std::string_view kNoDriver =
    "Vulkan has no device of version 1.1 or later; install your GPU's driver, or on Debian one that uses the "
    "CPU: apt install mesa-vulkan-drivers";

struct Choice {
  VkPhysicalDevice physical;
  uint32_t family;
  VkPhysicalDeviceProperties properties;

  std::string name() const { return properties.deviceName; }

  bool find_family(const Instance& instance, VkQueueFlags wanted) {
    const auto families = enumerate<VkQueueFamilyProperties>(
        RL_VK(instance, vkGetPhysicalDeviceQueueFamilyProperties), physical);
    family = std::ranges::find_if(families,
                                  [&](const auto& each) { return (each.queueFlags & wanted) == wanted; }) -
             families.begin();
    return family < families.size();
  }

  int rank() const {
    return properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 2
           : properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU        ? 0
                                                                         : 1;
  }
};

/// The best first.
std::vector<Choice> choices(const Instance& instance) {
  std::vector<Choice> all;
  for (VkPhysicalDevice physical :
       enumerate<VkPhysicalDevice>(RL_VK(instance, vkEnumeratePhysicalDevices), instance.handle)) {
    Choice choice{physical};
    RL_VK(instance, vkGetPhysicalDeviceProperties)(physical, &choice.properties);
    if (choice.find_family(instance, VK_QUEUE_COMPUTE_BIT) &&
        choice.properties.apiVersion >= VK_API_VERSION_1_1)
      all.push_back(choice);
  }
  if (all.empty()) unsupported("{}", kNoDriver);
  std::ranges::stable_sort(all, std::greater(), &Choice::rank);
  return all;
}

/// Those that are `wanted`.
std::vector<Choice> choices(const Instance& instance, std::string_view wanted) {
  const std::vector<Choice> all = choices(instance);
  size_t number = 0;
  // A longer number, such as 4090, is part of a name.
  const bool is_number = !wanted.empty() && wanted.size() < 3 && read_number(wanted, number) == wanted.size();
  if (is_number && number < all.size()) return {all[number]};
  std::vector<Choice> named = all;
  std::erase_if(named, [&](const Choice& each) {
    return is_number || lower_case(each.name()).find(lower_case(wanted)) == std::string::npos;
  });
  if (named.empty())
    fail(ErrorKind::kInput, "there is no GPU '{}'; give a number from 0, or a part of one of these names: {}",
         wanted, join(all, "; ", [](const Choice& each) { return each.name(); }));
  return named;
}

std::shared_ptr<Device> open_with_graphs(std::string_view wanted, const Loader& (*emulation)()) {
  auto instance = std::make_unique<Instance>(Loader::of_system());
  for (Choice choice : choices(*instance, wanted)) {
    if (choice.properties.apiVersion >= VK_API_VERSION_1_3 && has_own_graphs(*instance, choice.physical) &&
        choice.find_family(*instance, VK_QUEUE_COMPUTE_BIT | VK_QUEUE_DATA_GRAPH_BIT_ARM))
      return std::make_shared<Device>(std::move(instance), choice.physical, choice.family, true);
  }
  const std::string_view lack = "the Vulkan driver lacks VK_ARM_data_graph";
  try {
    instance = std::make_unique<Instance>(emulation());
  } catch (const Error& error) {
    unsupported("{}, and it cannot be emulated: {}", lack, error.what());
  }
  for (const Choice& choice : choices(*instance, wanted)) {
    if (choice.properties.apiVersion < VK_API_VERSION_1_3) continue;
    static std::once_flag said;
    std::call_once(said, [&] {
      fmt::print(stderr, "rushlight: {}, so graphs run in Arm's emulation layer, on {}\n", lack,
                 choice.name());
    });
    return std::make_shared<Device>(std::move(instance), choice.physical, choice.family, true);
  }
  unsupported("{}, and Arm's emulation layer needs Vulkan 1.3; update the driver", lack);
}

std::shared_ptr<Device> share(std::string_view wanted, bool with_graphs,
                              FunctionRef<std::shared_ptr<Device>()> open) {
  static std::mutex guard;
  static std::map<std::pair<std::string, bool>, std::weak_ptr<Device>> known;
  const std::lock_guard lock(guard);
  std::erase_if(known, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<Device>& entry = known[{std::string(wanted), with_graphs}];
  std::shared_ptr<Device> device = entry.lock();
  if (!device || device->is_inherited() || device->is_lost) entry = device = open();
  return device;
}

}  // namespace

void check(VkResult result, std::string_view doing) {
  if (result == VK_SUCCESS) return;
  const bool is_full = result == VK_ERROR_OUT_OF_HOST_MEMORY || result == VK_ERROR_OUT_OF_DEVICE_MEMORY;
  fail(ErrorKind::kFailure, "{} failed with Vulkan's error {}{}", doing, static_cast<int>(result),
       is_full ? ": out of memory; free the GPU of other work, or use a smaller model or input"
       : result == VK_ERROR_DEVICE_LOST ? ": the device was lost; load the model again"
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

std::shared_ptr<Device> Device::open(std::string_view wanted) {
  return share(wanted.empty() ? "0" : wanted, false, [&] {
    auto instance = std::make_unique<Instance>(Loader::of_system());
    const Choice choice = choices(*instance, wanted)[0];
    return std::make_shared<Device>(std::move(instance), choice.physical, choice.family, false);
  });
}

std::shared_ptr<Device> Device::open_for_graphs(std::string_view wanted, const Loader& (*emulation)()) {
  return share(wanted, true, [&] { return open_with_graphs(wanted, emulation); });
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

void Device::refuse_if_inherited() const {
  if (is_inherited())
    fail(ErrorKind::kFailure, "a forked process cannot use its parent's GPU; load the model again in it");
}

void Device::run(std::span<const VkCommandBuffer> commands, VkFence fence) {
  refuse_if_inherited();
  if (commands.empty()) return;
  VkResult result = is_lost ? VK_ERROR_DEVICE_LOST : VK_SUCCESS;
  {
    const std::lock_guard lock(mutex);
    for (size_t i = 0; i < commands.size() && result == VK_SUCCESS; ++i) {
      const VkSubmitInfo info{
          .sType = VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &commands[i]};
      result = submit_(queue_, 1, &info, i + 1 == commands.size() ? fence : VK_NULL_HANDLE);
    }
    // What was submitted must not outlive its buffers.
    if (result != VK_SUCCESS) RL_VK(*this, vkQueueWaitIdle)(queue_);
  }
  if (result == VK_SUCCESS) result = wait_(handle, 1, &fence, VK_TRUE, UINT64_MAX);
  if (result == VK_SUCCESS) result = reset_(handle, 1, &fence);
  if (result == VK_ERROR_DEVICE_LOST) is_lost = true;
  check(result, "running on the GPU");
}

Objects::~Objects() {
  if (device.is_inherited()) return;
  const std::lock_guard lock(device.mutex);
  std::for_each(undo_.rbegin(), undo_.rend(), [](const auto& undo) { undo(); });
}

VkBuffer Objects::make_buffer(VkDeviceSize bytes) {
  return make<VkBuffer>("Buffer", VkBufferCreateInfo{.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                                     .size = bytes,
                                                     .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT |
                                                              VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                                                              VK_BUFFER_USAGE_TRANSFER_DST_BIT});
}

VkDeviceMemory Objects::allocate(const VkMemoryRequirements& needs, Memory use) {
  const VkMemoryPropertyFlags needed =
      use != Memory::kDevice ? VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT : 0;
  const VkMemoryPropertyFlags liked =
      use == Memory::kHost ? VK_MEMORY_PROPERTY_HOST_CACHED_BIT : VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
  // AMD's drivers list such memory, which needs a feature that we do not enable.
  constexpr VkMemoryPropertyFlags kBarred = VK_MEMORY_PROPERTY_DEVICE_COHERENT_BIT_AMD;
  bool is_too_large = false;
  for (const VkMemoryPropertyFlags flags : {needed | liked, needed}) {
    for (uint32_t type = 0; type < device.memory.memoryTypeCount; ++type) {
      if ((needs.memoryTypeBits >> type & 1) == 0 ||
          (device.memory.memoryTypes[type].propertyFlags & (flags | kBarred)) != flags)
        continue;
      is_too_large = needs.size > device.memory.memoryHeaps[device.memory.memoryTypes[type].heapIndex].size;
      if (is_too_large) continue;
      const VkMemoryAllocateInfo info{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, nullptr, needs.size, type};
      VkDeviceMemory memory{};
      const VkResult result = RL_VK(device, vkAllocateMemory)(device.handle, &info, nullptr, &memory);
      // An integrated GPU's own heap may be a small part of what it can use.
      is_too_large = result == VK_ERROR_OUT_OF_DEVICE_MEMORY;
      if (is_too_large) continue;
      check(result, "vkAllocateMemory");
      return adopt("vkFreeMemory", memory);
    }
  }
  if (is_too_large) check(VK_ERROR_OUT_OF_DEVICE_MEMORY, fmt::format("taking {} bytes", needs.size));
  unsupported("the Vulkan device has no memory that suits all the uses of a resource");
}

Commands::Commands(Device& device)
    : objects_(device),
      pool_(objects_.make<VkCommandPool>(
          "CommandPool", VkCommandPoolCreateInfo{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                                 .queueFamilyIndex = device.family})),
      fence_(objects_.make<VkFence>("Fence", VkFenceCreateInfo{VK_STRUCTURE_TYPE_FENCE_CREATE_INFO})) {}

VkCommandBuffer Commands::current() {
  if (current_ != nullptr) return current_;
  const VkCommandBufferAllocateInfo info{
      .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, .commandPool = pool_, .commandBufferCount = 1};
  RL_VK_CHECKED(objects_.device, vkAllocateCommandBuffers, &info, &current_);
  const VkCommandBufferBeginInfo begin{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  check(RL_VK(objects_.device, vkBeginCommandBuffer)(current_, &begin), "vkBeginCommandBuffer");
  return current_;
}

void Commands::cut() {
  if (current_ == nullptr) return;
  check(RL_VK(objects_.device, vkEndCommandBuffer)(current_), "vkEndCommandBuffer");
  pieces_.push_back(std::exchange(current_, nullptr));
}

void record_barrier(const Device& device, VkCommandBuffer commands) {
  const VkMemoryBarrier barrier{
      VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, VK_ACCESS_MEMORY_WRITE_BIT,
      VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT | VK_ACCESS_HOST_READ_BIT};
  const auto record = RL_VK(device, vkCmdPipelineBarrier);
  record(commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT,
         VK_PIPELINE_STAGE_ALL_COMMANDS_BIT | VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &barrier, 0, nullptr, 0,
         nullptr);
}

}  // namespace vulkan

std::vector<std::string> gpus() {
  std::vector<std::string> names;
  for (const vulkan::Choice& choice : vulkan::choices(vulkan::Instance(vulkan::Loader::of_system())))
    names.push_back(choice.name());
  return names;
}

}  // namespace rushlight

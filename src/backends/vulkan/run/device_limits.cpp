#include <algorithm>

#include "backends/vulkan/run/executor.h"
#include "base/text.h"
#include "base/throw.h"
#include "rushlight/bytes.h"

namespace rushlight::vulkan {
namespace {

void require_at_most(int64_t count, int64_t most, std::string_view what) {
  if (count > most) unsupported("a shader has {} {}, and this GPU allows {}", count, what, most);
}

void check_bindings(const VkPhysicalDeviceLimits& limits, const Workload& workload, const Segment& segment) {
  std::map<VkDescriptorType, int64_t> counts;
  for (const Binding& binding : segment.bindings) {
    require_at_most(binding.set + 1, limits.maxBoundDescriptorSets, "descriptor sets");
    ++counts[workload.resources[binding.resource].type];
  }
  const int64_t buffers = counts[VK_DESCRIPTOR_TYPE_STORAGE_BUFFER];
  const int64_t images = counts[VK_DESCRIPTOR_TYPE_STORAGE_IMAGE];
  const int64_t samplers = counts[VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER];
  require_at_most(buffers,
                  std::min(limits.maxPerStageDescriptorStorageBuffers, limits.maxDescriptorSetStorageBuffers),
                  "storage buffers");
  require_at_most(images,
                  std::min(limits.maxPerStageDescriptorStorageImages, limits.maxDescriptorSetStorageImages),
                  "storage images");
  require_at_most(samplers,
                  std::min({limits.maxPerStageDescriptorSamplers, limits.maxPerStageDescriptorSampledImages,
                            limits.maxDescriptorSetSamplers, limits.maxDescriptorSetSampledImages}),
                  "samplers");
  require_at_most(buffers + images + samplers, limits.maxPerStageResources, "bindings");
}

}  // namespace

void check_limits(const Device& device, const SpirvModule& code, std::string_view entry_point) {
  const VkPhysicalDeviceLimits& limits = device.properties.limits;
  if (code.version() > device.features.spirv_version())
    unsupported(
        "a shader is in SPIR-V 1.{}, and this GPU reads up to 1.{}; give it as GLSL, or compile it with "
        "--target-env=vulkan1.1",
        code.version(), device.features.spirv_version());
  for (const uint32_t capability : code.capabilities()) device.features.require(capability);

  const std::array<int64_t, 3> size = code.local_size(entry_point);
  const double invocations =
      static_cast<double>(size[0]) * static_cast<double>(size[1]) * static_cast<double>(size[2]);
  if (!std::ranges::equal(size, limits.maxComputeWorkGroupSize, std::less_equal()) ||
      invocations > limits.maxComputeWorkGroupInvocations)
    unsupported("a shader has a local size of {}, and this GPU allows {}, with {} invocations in all",
                join(size, " x "), join(limits.maxComputeWorkGroupSize, " x "),
                limits.maxComputeWorkGroupInvocations);
  require_at_most(code.shared_bytes(), limits.maxComputeSharedMemorySize, "bytes of shared memory");
}

void check_limits(const Device& device, const Workload& workload) {
  const VkPhysicalDeviceLimits& limits = device.properties.limits;
  for (const Segment& segment : workload.segments) {
    check_bindings(limits, workload, segment);
    if (segment.is_graph) continue;
    check_limits(device, SpirvModule(Bytes{segment.code}.text()), segment.entry_point);
    if (!std::ranges::equal(segment.groups, limits.maxComputeWorkGroupCount, std::less_equal()))
      unsupported("a shader needs {} groups, and this GPU allows {}; give it a larger local size",
                  join(segment.groups, " x "), join(limits.maxComputeWorkGroupCount, " x "));
  }
}

}  // namespace rushlight::vulkan

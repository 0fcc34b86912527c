#include "backends/vulkan/run/workload.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/text.h"
#include "base/throw.h"
#include "format/plan.h"
#include "format/shaders_generated.h"

namespace rushlight::vulkan {
namespace {

#define RL_FORMAT(name, channels, bits, number) \
  Format { name, #name, channels, (bits) / 8, Format::number }
#define RL_FORMATS(b, ending, number)                           \
  RL_FORMAT(VK_FORMAT_R##b##_##ending, 1, b, number),           \
      RL_FORMAT(VK_FORMAT_R##b##G##b##_##ending, 2, b, number), \
      RL_FORMAT(VK_FORMAT_R##b##G##b##B##b##A##b##_##ending, 4, b, number)

constexpr Format kFormats[] = {RL_FORMATS(32, SFLOAT, kFloat),
                               RL_FORMATS(16, SFLOAT, kFloat),
                               RL_FORMATS(32, SINT, kSigned),
                               RL_FORMATS(16, SINT, kSigned),
                               RL_FORMATS(8, SINT, kSigned),
                               RL_FORMATS(32, UINT, kUnsigned),
                               RL_FORMATS(16, UINT, kUnsigned),
                               RL_FORMATS(8, UINT, kUnsigned),
                               RL_FORMATS(16, SNORM, kSignedFraction),
                               RL_FORMATS(8, SNORM, kSignedFraction),
                               RL_FORMATS(8, UNORM, kUnsignedFraction),
                               RL_FORMAT(VK_FORMAT_R64_SINT, 1, 64, kSigned),
                               RL_FORMAT(VK_FORMAT_R8_BOOL_ARM, 1, 8, kBool)};

constexpr uint32_t kMostSets = 32;

void check_resource(const Resource& resource) {
  const bool is_known = resource.is_image() || resource.type == VK_DESCRIPTOR_TYPE_STORAGE_BUFFER ||
                        resource.type == VK_DESCRIPTOR_TYPE_TENSOR_ARM;
  if (!is_known)
    unsupported("it binds a descriptor of Vulkan's type {}, which Rushlight lacks",
                static_cast<int>(resource.type));
  if (!is_valid_shape(resource.shape) || resource.bytes() == 0 ||
      (!resource.data.empty() && std::ssize(resource.data) != resource.bytes()))
    malformed("a resource cannot have the shape [{}]", join(resource.shape));
  if (!resource.is_image()) return;
  const Format& format = Format::of(resource.format);
  const auto end = resource.shape.end();
  if (resource.shape.size() < 3 || end[-1] != format.channels ||
      end[-3] * end[-2] * end[-1] * format.channel_bytes != resource.bytes())
    malformed("an image of {} cannot have the shape [{}]", format.name, join(resource.shape));
}

}  // namespace

std::span<const Format> Format::all() { return kFormats; }

const Format& Format::of(VkFormat code) {
  const Format* found = std::ranges::find(kFormats, code, &Format::code);
  if (found == std::end(kFormats))
    unsupported("it uses Vulkan's format {}, which Rushlight lacks", static_cast<int>(code));
  return *found;
}

int64_t Resource::bytes() const {
  int64_t count = Format::of(format).channel_bytes;
  for (const int64_t size : shape) count *= size;
  return count;
}

void Workload::check() const {
  const auto check_position = [this](uint32_t position) {
    if (position >= resources.size())
      malformed("it names the resource {}, of {}", position, resources.size());
    check_resource(resources[position]);
  };
  std::ranges::for_each(inputs, check_position);
  std::ranges::for_each(outputs, check_position);
  for (const Segment& segment : segments) {
    if (segment.code.empty()) unsupported("one of its shaders is not compiled to SPIR-V");
    for (const Binding& binding : segment.bindings) {
      check_position(binding.resource);
      if (binding.set >= kMostSets) malformed("it uses the descriptor set {}", binding.set);
    }
  }
}

void check_codes(int32_t descriptor_type, int32_t format) {
  if (descriptor_type < 0 || format < 0) malformed("a resource has a type or a format that Vulkan lacks");
}

Workload read_shaders(std::span<const std::byte> payload) {
  flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t*>(payload.data()), payload.size());
  if (!shaders::VerifyWorkloadBuffer(verifier)) malformed("the shaders' payload is damaged");
  const shaders::Workload& stored = *shaders::GetWorkload(payload.data());
  const auto bytes_of = [](const auto* items) {
    return items != nullptr ? std::as_bytes(std::span(items->data(), items->size()))
                            : std::span<const std::byte>();
  };
  Workload workload{.inputs = {stored.inputs()->begin(), stored.inputs()->end()},
                    .outputs = {stored.outputs()->begin(), stored.outputs()->end()}};
  for (const shaders::Resource* each : *stored.resources()) {
    if (!format::is_aligned(each->shape())) malformed("the shaders' payload is damaged");
    check_codes(each->descriptor_type(), each->format());
    workload.resources.push_back(
        {static_cast<VkDescriptorType>(each->descriptor_type()),
         static_cast<VkFormat>(each->format()),
         {each->shape()->begin(), each->shape()->end()},
         {static_cast<VkFilter>(each->min_filter()), static_cast<VkFilter>(each->mag_filter()),
          static_cast<VkSamplerAddressMode>(each->address_u()),
          static_cast<VkSamplerAddressMode>(each->address_v()), static_cast<VkBorderColor>(each->border())},
         each->storage(),
         bytes_of(each->data())});
  }
  for (const shaders::Dispatch* each : *stored.dispatches()) {
    Segment segment{.code = bytes_of(each->spirv()),
                    .entry_point = each->entry_point()->str(),
                    .groups = {each->groups_x(), each->groups_y(), each->groups_z()}};
    for (const shaders::Binding* binding : *each->bindings())
      segment.bindings.push_back(
          {binding->set(), binding->number(), binding->resource(), binding->is_written()});
    workload.segments.push_back(std::move(segment));
  }
  return workload;
}

}  // namespace rushlight::vulkan

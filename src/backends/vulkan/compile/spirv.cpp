#include "backends/vulkan/compile/spirv.h"

#include <bit>
#include <cmath>
#include <set>
#include <spirv/unified1/spirv.hpp>

#include "base/throw.h"

namespace rushlight::vulkan {
namespace {

using namespace spv;  // NOLINT(google-build-using-namespace)

constexpr std::pair<ImageFormat, VkFormat> kImageFormats[] = {
    {ImageFormatUnknown, VK_FORMAT_UNDEFINED},
    {ImageFormatRgba32f, VK_FORMAT_R32G32B32A32_SFLOAT},
    {ImageFormatRg32f, VK_FORMAT_R32G32_SFLOAT},
    {ImageFormatR32f, VK_FORMAT_R32_SFLOAT},
    {ImageFormatRgba16f, VK_FORMAT_R16G16B16A16_SFLOAT},
    {ImageFormatRg16f, VK_FORMAT_R16G16_SFLOAT},
    {ImageFormatR16f, VK_FORMAT_R16_SFLOAT},
    {ImageFormatRgba32i, VK_FORMAT_R32G32B32A32_SINT},
    {ImageFormatRg32i, VK_FORMAT_R32G32_SINT},
    {ImageFormatR32i, VK_FORMAT_R32_SINT},
    {ImageFormatRgba16i, VK_FORMAT_R16G16B16A16_SINT},
    {ImageFormatRg16i, VK_FORMAT_R16G16_SINT},
    {ImageFormatR16i, VK_FORMAT_R16_SINT},
    {ImageFormatRgba8i, VK_FORMAT_R8G8B8A8_SINT},
    {ImageFormatRg8i, VK_FORMAT_R8G8_SINT},
    {ImageFormatR8i, VK_FORMAT_R8_SINT},
    {ImageFormatRgba8ui, VK_FORMAT_R8G8B8A8_UINT},
    {ImageFormatRg8ui, VK_FORMAT_R8G8_UINT},
    {ImageFormatR8ui, VK_FORMAT_R8_UINT},
    {ImageFormatRgba16Snorm, VK_FORMAT_R16G16B16A16_SNORM},
    {ImageFormatRg16Snorm, VK_FORMAT_R16G16_SNORM},
    {ImageFormatR16Snorm, VK_FORMAT_R16_SNORM},
    {ImageFormatRgba8Snorm, VK_FORMAT_R8G8B8A8_SNORM},
    {ImageFormatRg8Snorm, VK_FORMAT_R8G8_SNORM},
    {ImageFormatR8Snorm, VK_FORMAT_R8_SNORM},
    {ImageFormatRgba8, VK_FORMAT_R8G8B8A8_UNORM},
    {ImageFormatRg8, VK_FORMAT_R8G8_UNORM},
    {ImageFormatR8, VK_FORMAT_R8_UNORM}};

[[noreturn]] void refuse(const Slot& slot, std::string_view what) {
  fail(ErrorKind::kInput, "binding {} is {}; bind a storage buffer, a sampler2D or an image2D", slot.number,
       what);
}

}  // namespace

std::optional<Scalar> Spirv::scalar(uint32_t type) const {
  const Instruction& made = definition(type);
  if (made.op == OpTypeFloat) return Scalar{Format::kFloat, operand(made, 1) / 8};
  if (made.op != OpTypeInt) return std::nullopt;
  return Scalar{operand(made, 2) != 0 ? Format::kSigned : Format::kUnsigned, operand(made, 1) / 8};
}

void Spirv::specialize(uint32_t constant_id, double value) {
  bool is_declared = false;
  for (auto& [id, made] : definitions_) {
    if (made.op < OpSpecConstantTrue || made.op > OpSpecConstant ||
        decoration(id, DecorationSpecId) != constant_id)
      continue;
    is_declared = true;
    if (made.op != OpSpecConstant) {
      words_[made.start] =
          (words_[made.start] & ~OpCodeMask) | (value != 0 ? OpSpecConstantTrue : OpSpecConstantFalse);
      continue;
    }
    const std::optional<Scalar> type = scalar(operand(made, 0));
    if (!type || type->bytes != 4 || made.operand_count != 3)
      fail(ErrorKind::kInput, "constant_id {} must have 32 bits", constant_id);
    const double low = type->number == Format::kSigned ? INT32_MIN : 0;
    if (type->number != Format::kFloat &&
        !(value == std::trunc(value) && value >= low && value <= low + UINT32_MAX))
      fail(ErrorKind::kInput, "constant_id {} is an integer, which cannot hold the argument {}", constant_id,
           value);
    words_[made.start + 3] = type->number == Format::kFloat
                                 ? std::bit_cast<uint32_t>(static_cast<float>(value))
                                 : static_cast<uint32_t>(static_cast<int64_t>(value));
  }
  if (!is_declared)
    fail(ErrorKind::kInput,
         "the shader has no place for the argument {}; declare it with layout(constant_id = {}) const", value,
         constant_id);
  fold_constants();
}

void Spirv::describe_buffer(uint32_t block, Slot& slot) const {
  slot.may_read &= !decoration(block, DecorationNonReadable);
  slot.may_write &= !decoration(block, DecorationNonWritable);
  const Instruction& members = definition(block);
  if (members.operand_count != 2 || decoration(block, DecorationOffset).value_or(0) != 0) return;
  const Instruction& array = definition(operand(members, 1));
  if (array.op != OpTypeRuntimeArray && array.op != OpTypeArray) return;
  const Instruction& item = definition(operand(array, 1));
  slot.scalar = scalar(item.op == OpTypeVector ? operand(item, 1) : operand(array, 1));
  if (item.op == OpTypeVector) slot.lanes = std::max(1u, operand(item, 2));
  slot.stride = decoration(operand(array, 0), DecorationArrayStride).value_or(0);
  if (array.op == OpTypeArray) slot.length = constant(operand(array, 2));
}

void Spirv::describe_image(const Instruction& image, Slot& slot) const {
  constexpr uint32_t kUnsampled = 2;
  if (image.op != OpTypeImage || operand(image, 2) != Dim2D || operand(image, 4) != 0 ||
      operand(image, 5) != 0)
    refuse(slot, "no plain image of two axes");
  if (slot.type == VK_DESCRIPTOR_TYPE_STORAGE_IMAGE && operand(image, 6) != kUnsampled)
    refuse(slot, "a texture apart from its sampler");
  slot.may_write &= slot.type == VK_DESCRIPTOR_TYPE_STORAGE_IMAGE;
  slot.scalar = scalar(operand(image, 1));
  if (!slot.scalar) invalid("an image's texels are no numbers");
  const auto* format = std::ranges::find(kImageFormats, operand(image, 7),
                                         [](const auto& each) { return static_cast<uint32_t>(each.first); });
  if (format == std::end(kImageFormats))
    fail(ErrorKind::kInput, "the image at binding {} has a format that no tensor has", slot.number);
  slot.format = format->second;
}

std::optional<Slot> Spirv::slot_of(const Instruction& variable) const {
  const uint32_t id = operand(variable, 1);
  const uint32_t storage = operand(variable, 2);
  if (storage == StorageClassPushConstant)
    fail(ErrorKind::kInput,
         "a file cannot carry push constants; declare each with layout(constant_id = N) const");
  if (storage != StorageClassUniform && storage != StorageClassUniformConstant &&
      storage != StorageClassStorageBuffer)
    return std::nullopt;
  Slot slot{decoration(id, DecorationDescriptorSet).value_or(0),
            decoration(id, DecorationBinding).value_or(0), VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
            !decoration(id, DecorationNonReadable), !decoration(id, DecorationNonWritable)};
  const uint32_t type = operand(definition(operand(variable, 0)), 2);
  const Instruction& made = definition(type);
  if (made.op == OpTypeStruct) {
    if (storage != StorageClassStorageBuffer && !decoration(type, DecorationBufferBlock))
      refuse(slot, "a uniform buffer");
    describe_buffer(type, slot);
  } else {
    const bool is_sampled = made.op == OpTypeSampledImage;
    slot.type = is_sampled ? VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER : VK_DESCRIPTOR_TYPE_STORAGE_IMAGE;
    describe_image(is_sampled ? definition(operand(made, 1)) : made, slot);
  }
  return slot;
}

void Spirv::find_axes(Interface& interface) const {
  const auto is_position = [this](uint32_t id) {
    const uint32_t kind = decoration(id, DecorationBuiltIn).value_or(BuiltInMax);
    return kind == BuiltInGlobalInvocationId || kind == BuiltInWorkgroupId;
  };
  const auto use = [&](int64_t axis) { interface.axes = std::max(interface.axes, axis < 3 ? axis + 1 : 1); };
  for (int64_t axis = 0; axis < 3; ++axis) {
    if (interface.local_size[axis] > 1) use(axis);
  }
  std::set<uint32_t> loaded;
  std::set<uint32_t> taken_apart;
  for (const Instruction& each : instructions_) {
    if (each.op == OpLoad && is_position(operand(each, 2))) loaded.insert(operand(each, 1));
    if ((each.op == OpAccessChain || each.op == OpInBoundsAccessChain) && is_position(operand(each, 2)))
      use(definitions_.contains(operand(each, 3)) ? constant(operand(each, 3)) : 2);
    if ((each.op != OpCompositeExtract && each.op != OpVectorShuffle) || !loaded.contains(operand(each, 2)))
      continue;
    taken_apart.insert(operand(each, 2));
    for (size_t i = each.op == OpVectorShuffle ? 4 : 3; i < each.operand_count; ++i) use(operand(each, i));
  }
  interface.may_use_more_axes = loaded != taken_apart;
}

Interface Spirv::reflect(std::string_view entry_point) const {
  Interface interface { .local_size = local_size(entry_point) };
  // A shader whose needs cannot be read would be refused only on the device.
  shared_bytes();
  find_axes(interface);
  for (const Instruction& each : instructions_) {
    if (each.op != OpVariable) continue;
    if (const std::optional<Slot> slot = slot_of(each)) interface.slots.push_back(*slot);
  }
  const auto place = [](const Slot& slot) { return std::pair(slot.set, slot.number); };
  std::ranges::sort(interface.slots, {}, place);
  if (const auto twice = std::ranges::adjacent_find(interface.slots, {}, place);
      twice != interface.slots.end())
    fail(ErrorKind::kInput, "binding {} is declared twice", twice->number);
  return interface;
}

}  // namespace rushlight::vulkan

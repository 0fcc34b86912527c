#include "backends/vulkan/compile/dispatch.h"

#include "base/base64.h"
#include "base/json_fields.h"
#include "base/letter_case.h"
#include "base/text.h"
#include "ir/control.h"

namespace rushlight::vulkan {
namespace {

using ir::List;
using ir::TosaCustom;

/// Some of Vulkan's enumerators, in the order of their numbers.
struct Enumeration {
  std::string_view prefix;
  std::string_view names;

  std::string name_of(int64_t number) const {
    return std::string(prefix) + upper_case(split(names, " ")[number]);
  }

  int64_t number_of(std::string_view name, std::string_view what) const {
    const std::vector<std::string_view> all = split(names, " ");
    for (int64_t number = 0; number < std::ssize(all); ++number) {
      if (name == all[number] || name == name_of(number)) return number;
    }
    fail(ErrorKind::kInput, "there is no {} '{}'; choose from {}", what, name,
         name.starts_with("VK_")
             ? join(ir::range(0, std::ssize(all)), ", ", [this](int64_t i) { return name_of(i); })
             : join(all));
  }
};

constexpr Enumeration kFilters{"VK_FILTER_", "nearest linear"};
constexpr Enumeration kAddressModes{"VK_SAMPLER_ADDRESS_MODE_",
                                    "repeat mirrored_repeat clamp_to_edge clamp_to_border"};
constexpr Enumeration kColors{"", "transparent_black opaque_black opaque_white"};
constexpr Enumeration kBorders{"VK_BORDER_COLOR_",
                               "float_transparent_black int_transparent_black float_opaque_black "
                               "int_opaque_black float_opaque_white int_opaque_white"};
constexpr Enumeration kDescriptors{"VK_DESCRIPTOR_TYPE_",
                                   "sampler combined_image_sampler sampled_image storage_image "
                                   "uniform_texel_buffer storage_texel_buffer uniform_buffer storage_buffer"};

Format::Number number_of(DType dtype) {
  if (dtype == DType::kBool) return Format::kBool;
  if (is_float(dtype)) return Format::kFloat;
  return dtype == DType::kUint8 ? Format::kUnsigned : Format::kSigned;
}

std::string text_of(const Scalar& scalar) {
  const char* integer = scalar.number == Format::kSigned ? "int" : "uint";
  return fmt::format("{}{}", scalar.number == Format::kFloat ? "float" : integer, scalar.bytes * 8);
}

void check_buffer(const Slot& slot, const ir::Type& type, const std::string& mismatch) {
  if (!slot.scalar) return;
  const Scalar scalar = *slot.scalar;
  const int64_t item = scalar.bytes * slot.lanes;
  const int64_t bytes = type.bytes().constant();
  // A shader may unpack small numbers from words itself.
  const bool is_packed = scalar.number == Format::kUnsigned && scalar.bytes == 4 && size_of(type.dtype) < 4;
  if (!is_packed &&
      (scalar.bytes != size_of(type.dtype) || (scalar.number == Format::kFloat) != is_float(type.dtype)))
    fail(ErrorKind::kInput, "{} holds {}", mismatch, text_of(scalar));
  if (slot.stride != item)
    fail(ErrorKind::kInput, "{} leaves gaps between its items; use std430, and no vec3", mismatch);
  if (bytes % item != 0)
    fail(ErrorKind::kInput, "{} has items of {} bytes, which do not divide it", mismatch, item);
  if (slot.length != 0 && slot.length != bytes / item)
    fail(ErrorKind::kInput, "{} has {} items of {} bytes", mismatch, slot.length, item);
}

Sampler read_sampler(JsonElement sampler) {
  const auto text = [&](const char* key) { return field<std::string_view>(sampler, key); };
  return {filter_named(text("min_filter")), filter_named(text("mag_filter")),
          address_mode_named(text("address_mode_u")), address_mode_named(text("address_mode_v")),
          static_cast<VkBorderColor>(kBorders.number_of(text("border_color"), "border colour"))};
}

/// It takes the operand's slot out of the list.
Dispatch::Operand read_operand(JsonElement payload, const std::string& side, int64_t index,
                               const ir::Type& type, List<Slot>& slots) {
  const std::string key = fmt::format("{}_{}_", side, index);
  const std::string role = fmt::format("{} {}", side, index);
  const auto set = field<uint64_t>(payload, key + "descriptorset");
  const auto number = field<uint64_t>(payload, key + "binding");
  const auto found =
      std::ranges::find_if(slots, [&](const Slot& each) { return each.set == set && each.number == number; });
  if (found == slots.end())
    fail(ErrorKind::kInput,
         "the payload puts {} at binding {} of set {}, which the shader lacks or another has taken", role,
         number, set);
  const Slot slot = *found;
  slots.erase(found);
  const Format& format = format_for(slot, type, role);
  for (const auto& [name, wanted] : {std::pair("vkdescriptortype", kDescriptors.name_of(slot.type)),
                                     std::pair("vkformat", std::string(format.name))}) {
    if (const auto given = field<std::string_view>(payload, key + name); given != wanted)
      fail(ErrorKind::kInput, "the payload's {}{} is {}, but the shader and the tensor need {}", key, name,
           given, wanted);
  }
  Resource resource{slot.type, format.code, to_ints(type.shape)};
  if (payload[key + "sampler"].error() == simdjson::SUCCESS)
    resource.sampler = read_sampler(payload[key + "sampler"].value());
  return {slot.set, slot.number, resource};
}

std::string write_operand(const std::string& key, const Dispatch::Operand& operand) {
  const Resource& resource = operand.resource;
  const Sampler& sampler = resource.sampler;
  std::string text = fmt::format(
      R"(,"{0}_binding":{1},"{0}_descriptorset":{2},"{0}_vkdescriptortype":"{3}","{0}_vkformat":"{4}")", key,
      operand.number, operand.set, kDescriptors.name_of(resource.type), Format::of(resource.format).name);
  if (resource.type != VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER) return text;
  return text +
         fmt::format(
             R"(,"{}_sampler":{{"min_filter":"{}","mag_filter":"{}","address_mode_u":"{}","address_mode_v":"{}","border_color":"{}"}})",
             key, kFilters.name_of(sampler.min_filter), kFilters.name_of(sampler.mag_filter),
             kAddressModes.name_of(sampler.address_u), kAddressModes.name_of(sampler.address_v),
             kBorders.name_of(sampler.border));
}

Dispatch read_dispatch(const ir::Node& node) {
  simdjson::dom::parser parser;
  JsonElement payload;
  if (parser.parse(node.get(TosaCustom::kPayload)).get(payload) != simdjson::SUCCESS || !payload.is_object())
    fail(ErrorKind::kInput, "the payload is no JSON object");
  if (field<std::string_view>(payload, "shader_language") != "SPIR-V")
    fail(ErrorKind::kInput, "the payload's shader_language must be SPIR-V; compile the shader with glslc");
  Dispatch dispatch{from_base64(field<std::string_view>(payload, "shader_code"), "shader_code"),
                    std::string(field<std::string_view>(payload, "entry_point"))};
  const auto groups = field<simdjson::dom::array>(payload, "workgroup_sizes");
  for (size_t axis = 0; axis < 3; ++axis) {
    uint64_t count = 0;
    if (groups.size() != 3 || groups.at(axis).get(count) != simdjson::SUCCESS || count == 0 ||
        count > INT32_MAX)
      fail(ErrorKind::kInput,
           "the payload's workgroup_sizes must be the three counts of groups, each at least 1");
    dispatch.groups[axis] = count;
  }
  List<Slot> slots = Spirv(dispatch.spirv).reflect(dispatch.entry_point).slots;
  for (const ir::Value x : node.inputs)
    dispatch.inputs.push_back(read_operand(payload, "input", dispatch.inputs.size(), x.type(), slots));
  for (const ir::Type& type : node.outputs)
    dispatch.outputs.push_back(read_operand(payload, "output", dispatch.outputs.size(), type, slots));
  if (!slots.empty())
    fail(ErrorKind::kInput, "the payload puts no tensor at the shader's binding {}", slots[0].number);
  return dispatch;
}

}  // namespace

VkFilter filter_named(std::string_view name) {
  return static_cast<VkFilter>(kFilters.number_of(name, "filter"));
}

VkSamplerAddressMode address_mode_named(std::string_view name) {
  return static_cast<VkSamplerAddressMode>(kAddressModes.number_of(name, "address mode"));
}

VkBorderColor border_color_named(std::string_view name, bool of_integers) {
  return static_cast<VkBorderColor>(2 * kColors.number_of(name, "border colour") + (of_integers ? 1 : 0));
}

const Format& format_for(const Slot& slot, const ir::Type& type, const std::string& role) {
  const bool is_input = role.starts_with("input");
  if (is_input ? !slot.may_read : !slot.may_write)
    fail(
        ErrorKind::kInput,
        "{} goes to binding {}, which the shader can only {}; bind the inputs in order, and then the outputs",
        role, slot.number, is_input ? "write" : "read");
  const bool is_image = slot.type != VK_DESCRIPTOR_TYPE_STORAGE_BUFFER;
  const int64_t channels = is_image && type.shape.size() >= 3 ? type.shape[-1].constant() : 1;
  if (is_image && (type.shape.size() < 3 || product(type.shape.before(-3)) != 1))
    fail(ErrorKind::kInput,
         "binding {} is an image, so {} must be one image with its channels last, and not {}", slot.number,
         role, text_of(type));
  const std::string mismatch =
      is_image ? fmt::format("{} has {} channels of {}, but the image at binding {}", role, channels,
                             name_of(type.dtype), slot.number)
               : fmt::format("{} is {}, but the buffer at binding {}", role, text_of(type), slot.number);
  Format::Number number = number_of(type.dtype);
  if (!is_image) check_buffer(slot, type, mismatch);
  if (is_image && slot.scalar && slot.scalar->number != number) {
    if (slot.scalar->number != Format::kFloat || number == Format::kBool)
      fail(ErrorKind::kInput, "{} holds {}", mismatch, text_of(*slot.scalar));
    number = number == Format::kSigned ? Format::kSignedFraction : Format::kUnsignedFraction;
  }
  const auto found = std::ranges::find_if(Format::all(), [&](const Format& each) {
    return each.channels == channels && each.channel_bytes == size_of(type.dtype) && each.number == number &&
           type.dtype != DType::kBfloat16 && type.dtype != DType::kComplex64;
  });
  if (slot.format != VK_FORMAT_UNDEFINED && (found == Format::all().end() || found->code != slot.format))
    fail(ErrorKind::kInput, "{} is {}; change the format, or pad the channels to 1, 2 or 4", mismatch,
         Format::of(slot.format).name);
  if (found == Format::all().end())
    fail(ErrorKind::kInput, "{} has no such format{}", mismatch,
         is_image ? "; pad the channels to 1, 2 or 4" : "");
  return *found;
}

Dispatch Dispatch::of(const ir::Node& node) {
  if (node.get(TosaCustom::kDomain) != kShaderDomain)
    unsupported("its domain is '{}', and only {} runs here", node.get(TosaCustom::kDomain), kShaderDomain);
  try {
    return read_dispatch(node);
  } catch (const Error& error) {
    fail(ErrorKind::kInput, "the shader '{}' ({}): {}", node.get(TosaCustom::kName),
         node.origin ? place_of(*node.origin) : "of a pass", error.what());
  }
}

std::string Dispatch::payload() const {
  if (std::ranges::any_of(entry_point,
                          [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '_'; }))
    fail(ErrorKind::kInput, "an entry point's name may have only letters, digits and '_'");
  // Despite its name, Arm's key `workgroup_sizes` holds the counts of workgroups.
  std::string text = fmt::format(
      R"({{"entry_point":"{}","workgroup_sizes":[{}],"shader_language":"SPIR-V","shader_code":"{}")",
      entry_point, join(groups, ","), to_base64(spirv));
  for (int64_t i = 0; i < inputs.size(); ++i) text += write_operand(fmt::format("input_{}", i), inputs[i]);
  for (int64_t i = 0; i < outputs.size(); ++i) text += write_operand(fmt::format("output_{}", i), outputs[i]);
  return text + "}";
}

}  // namespace rushlight::vulkan

#include "backends/vulkan/compile/shaders.h"

#include "backends/vulkan/compile/dispatch.h"
#include "base/paths.h"
#include "base/text.h"
#include "ir/call.h"
#include "ir/ops.h"
#include "ir/rewrite.h"
#include "os/files.h"
#include "process/tools.h"

namespace rushlight::vulkan {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)
using Extent = std::array<int64_t, 3>;

constexpr process::Tool kGlslc{.name = "glslc", .debian_package = "glslc"};
constexpr process::Tool kValidator{.name = "spirv-val", .debian_package = "spirv-tools"};

std::string_view trimmed(std::string_view text) { return text.substr(0, text.find_last_not_of('\n') + 1); }

std::string to_spirv(const Shader& shader) {
  if (shader.code.empty() == shader.path.empty()) fail(ErrorKind::kInput, "give either its code or its path");
  std::string code = shader.path.empty() ? shader.code : std::string(os::map_file(shader.path).text());
  if (code.starts_with("\xFF\xFE") || code.starts_with("\xFE\xFF"))
    fail(ErrorKind::kInput, "it is in UTF-16; save it as UTF-8");
  // glslc cannot read past a byte-order mark.
  const bool has_mark = code.starts_with("\xEF\xBB\xBF");
  if (has_mark) code.erase(0, 3);
  const process::Workspace workspace;
  if (Spirv::is_one(code) || code.find('\0') != std::string::npos) {
    Spirv(code).reflect(shader.entry_point);
    // A driver may crash on invalid code.
    os::write_file(workspace / "shader.spv", code);
    const auto [status, output] = workspace.run(kValidator, {"--target-env", "vulkan1.3", "shader.spv"});
    if (status != 0) fail(ErrorKind::kInput, "the SPIR-V is invalid: {}", trimmed(output));
    return code;
  }
  // A file is compiled where it lies, for its includes and for its name in messages.
  const bool is_a_file = std::filesystem::is_regular_file(shader.path) && !has_mark;
  if (!is_a_file) os::write_file(workspace / "shader", code);
  const auto [status, output] =
      workspace.run(kGlslc, {"-fshader-stage=compute", "--target-env=vulkan1.1", "-o", "shader.spv", "-I",
                             to_utf8((std::filesystem::current_path() / shader.path).parent_path()),
                             is_a_file ? to_utf8(std::filesystem::absolute(shader.path)) : "shader"});
  if (status != 0) fail(ErrorKind::kInput, "the GLSL does not compile:\n{}", trimmed(output));
  return std::string(os::map_file(workspace / "shader.spv").text());
}

/// In the order of the call, with lists spelt out.
List<double> numbers_of(const Node& call) {
  const Attribute& form = call.attributes.by_name.at(kCallForm);
  List<double> numbers;
  for (int64_t integers = 0, reals = 0; const char letter : form.text) {
    if (letter == Operand::kText) fail(ErrorKind::kInput, "a shader cannot take a string");
    if (letter == Operand::kReal) numbers.push_back(form.reals[reals++]);
    if (letter != Operand::kInteger && letter != Operand::kBool) continue;
    if (!form.integers[integers].is_constant())
      fail(ErrorKind::kInput, "a shader cannot take a number that varies");
    numbers.push_back(static_cast<double>(form.integers[integers++].constant()));
  }
  return numbers;
}

Ints sizes_of(const Type& type) {
  if (!std::ranges::all_of(type.shape, &Size::is_constant) || type.shape.contains(0))
    fail(ErrorKind::kInput, "a shader's tensors need fixed sizes and some elements, and one is {}",
         text_of(type));
  return to_ints(type.shape);
}

/// As the shader sees it.
Type bound_type(const Slot& slot, const Type& type, const std::string& role) {
  const Ints sizes = sizes_of(type);
  if (slot.type == VK_DESCRIPTOR_TYPE_STORAGE_BUFFER) return type;
  if (sizes.size() != 3 && (sizes.size() != 4 || sizes[0] != 1))
    fail(ErrorKind::kInput, "binding {} is an image, so {} must be [1, channels, height, width], and not {}",
         slot.number, role, text_of(type));
  return {type.dtype, {1, sizes[-2], sizes[-1], sizes[-3]}};
}

/// One invocation for each texel or item, over as many axes as the shader uses.
Extent extent_of(const Interface& interface, const Slot& slot, const Resource& output) {
  const bool is_flat = interface.axes == 1 && !(output.is_image() && interface.may_use_more_axes);
  Ints sizes(output.shape.begin(), output.shape.end());
  int64_t count = product(to_shape(sizes)).constant();
  if (output.is_image()) return is_flat ? Extent{sizes[1] * sizes[2], 1, 1} : Extent{sizes[2], sizes[1], 1};
  const int64_t per_item =
      slot.scalar ? std::max<int64_t>(1, slot.stride / Format::of(output.format).channel_bytes) : 1;
  if (is_flat) return {count / per_item, 1, 1};
  sizes = Ints{1, 1} + sizes;
  count /= sizes[-1];
  const int64_t width = ceil_div(sizes[-1], per_item);
  return interface.axes == 2 ? Extent{width, count, 1} : Extent{width, sizes[-2], count / sizes[-2]};
}

void count_groups(const Shader& shader, const Node& call, const Interface& interface, Dispatch& dispatch) {
  Extent extent{1, 1, 1};
  std::vector<std::vector<int64_t>> shapes;
  for (int64_t i = 0; i < call.outputs.size(); ++i) {
    const Extent needed =
        extent_of(interface, interface.slots[call.inputs.size() + i], dispatch.outputs[i].resource);
    for (size_t axis = 0; axis < 3; ++axis) extent[axis] = std::max(extent[axis], needed[axis]);
    shapes.push_back(sizes_of(call.outputs[i]));
  }
  if (shader.invocations) extent = shader.invocations(shapes);
  for (size_t axis = 0; axis < 3; ++axis) {
    if (extent[axis] < 1 || extent[axis] > INT32_MAX)
      fail(ErrorKind::kInput, "it cannot have {} invocations", join(extent, " x "));
    dispatch.groups[axis] = ceil_div(extent[axis], interface.local_size[axis]);
  }
}

void set_samplers(const Shader& shader, Dispatch& dispatch) {
  List<Resource*> images;
  for (Dispatch::Operand& input : dispatch.inputs) {
    if (input.resource.type == VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER) images.push_back(&input.resource);
  }
  for (int64_t i = 0; i < images.size(); ++i) {
    const auto own = [&](const std::vector<std::string>& names, std::string_view option) {
      if (names.size() != 1 && std::ssize(names) != images.size())
        fail(ErrorKind::kInput, "{} has {} entries, but the shader samples {} images", option, names.size(),
             images.size());
      return names[i % names.size()];
    };
    const Format::Number number = Format::of(images[i]->format).number;
    const VkFilter filter = filter_named(own(shader.filter, "filter"));
    const VkSamplerAddressMode mode = address_mode_named(own(shader.address_mode, "address_mode"));
    images[i]->sampler = {filter, filter, mode, mode,
                          border_color_named(own(shader.border_color, "border_color"),
                                             number == Format::kSigned || number == Format::kUnsigned)};
  }
}

Values bind_call(const Shader& shader, const Node& call) {
  Spirv code(shader.code);
  for (uint32_t id = 0; const double number : numbers_of(call)) code.specialize(id++, number);
  const Interface interface = code.reflect(shader.entry_point);
  const List<Type> types = call.inputs.map([](Value x) { return x.type(); }) + call.outputs;
  if (interface.slots.size() != types.size())
    fail(ErrorKind::kInput,
         "it has {} bindings, but the operator takes {} tensors and gives {}; bind the inputs in order, and "
         "then the outputs",
         interface.slots.size(), call.inputs.size(), call.outputs.size());

  Dispatch dispatch{code.bytes(), shader.entry_point};
  Values inputs;
  List<Type> outputs;
  for (int64_t i = 0; i < types.size(); ++i) {
    const Slot& slot = interface.slots[i];
    const bool is_input = i < call.inputs.size();
    const std::string role = is_input ? fmt::format("input {}", i) : fmt::format("output {}", outputs.size());
    const Type type = bound_type(slot, types[i], role);
    const Resource resource{slot.type, format_for(slot, type, role).code, sizes_of(type)};
    if (is_input) {
      dispatch.inputs.push_back({slot.set, slot.number, resource});
      const Value x = call.inputs[i];
      inputs.push_back(resource.is_image() ? move_axis(x.rank() == 3 ? unsqueeze(x, 0) : x, 1, -1) : x);
    } else {
      dispatch.outputs.push_back({slot.set, slot.number, resource});
      outputs.push_back(type);
    }
  }
  set_samplers(shader, dispatch);
  count_groups(shader, call, interface, dispatch);
  const Values results =
      tosa_custom(call.get(kKernelName), std::string(kShaderDomain), dispatch.payload(), inputs, outputs);
  return range(0, results.size()).map([&](int64_t i) {
    const bool is_image = dispatch.outputs[i].resource.is_image();
    return is_image ? reshape(move_axis(results[i], -1, 1), call.outputs[i].shape) : results[i];
  });
}

}  // namespace

Shaders::Shaders(const std::map<std::string, Shader>& shaders) : shaders_(shaders) {
  for (auto& [op, shader] : shaders_) {
    try {
      shader.code = to_spirv(shader);
    } catch (const Error& error) {
      fail(error.kind(), "the shader for {}: {}", op, error.what());
    }
  }
}

void Shaders::bind(Graph& method) const {
  if (shaders_.empty()) return;
  const auto apply = [this](const Node& call) {
    const auto found = shaders_.find(call.get(kKernelName));
    try {
      return found != shaders_.end() ? bind_call(found->second, call) : Values();
    } catch (const Error& error) {
      fail(error.kind(), "the shader for {} ({}): {}", found->first, place_of(*call.origin), error.what());
    }
  };
  rewrite(method, {{"bind a shader", &kCustom, apply}}, Merge::kWithinCalls);
}

}  // namespace rushlight::vulkan

#include "backends/vgf/run/decode.h"

#include "base/throw.h"

#ifdef RUSHLIGHT_HAS_VGF_DECODER
#include <vgf/decoder.h>

#include <algorithm>
#include <list>

namespace rushlight::vgf {
namespace {

using vulkan::Resource;

class Decoder {
 public:
  explicit Decoder(std::span<const std::byte> file) : file_(file) {
    if (file.size() >= mlsdk_decoder_header_size())
      header_ = mlsdk_decoder_create_header_decoder(file.data(), mlsdk_decoder_header_size(), file.size(),
                                                    room(mlsdk_decoder_header_decoder_mem_reqs()));
    if (header_ == nullptr || !mlsdk_decoder_is_header_valid(header_) ||
        !mlsdk_decoder_is_header_compatible(header_))
      malformed("the VGF file is damaged, or newer than the decoder that Rushlight was built with");
    modules_ = open(mlsdk_decoder_section_modules, mlsdk_decoder_create_module_table_decoder,
                    mlsdk_decoder_module_table_decoder_mem_reqs());
    sequence_ = open(mlsdk_decoder_section_model_sequence, mlsdk_decoder_create_model_sequence_decoder,
                     mlsdk_decoder_model_sequence_decoder_mem_reqs());
    resources_ = open(mlsdk_decoder_section_resources, mlsdk_decoder_create_model_resource_table_decoder,
                      mlsdk_decoder_model_resource_table_decoder_mem_reqs());
    constants_ = open(mlsdk_decoder_section_constants, mlsdk_decoder_create_constant_table_decoder,
                      mlsdk_decoder_constant_table_decoder_mem_reqs());
  }

  vulkan::Workload run() {
    for (uint32_t i = 0; i < mlsdk_decoder_get_model_resource_table_num_entries(resources_); ++i)
      workload_.resources.push_back(resource(i));
    for (uint32_t i = 0; i < mlsdk_decoder_get_constant_table_num_entries(constants_); ++i) {
      mlsdk_decoder_constant_data data;
      mlsdk_decoder_constant_table_get_data(constants_, i, &data);
      resource_of_constant(i).data = std::as_bytes(std::span(data.data, data.size));
    }
    for (uint32_t i = 0; i < mlsdk_decoder_get_model_sequence_table_size(sequence_); ++i)
      workload_.segments.push_back(segment(i));
    workload_.inputs = resources_in(mlsdk_decoder_model_sequence_get_input_binding_slot(sequence_));
    workload_.outputs = resources_in(mlsdk_decoder_model_sequence_get_output_binding_slot(sequence_));
    workload_.input_names = names_in(mlsdk_decoder_model_sequence_get_input_names(sequence_));
    workload_.output_names = names_in(mlsdk_decoder_model_sequence_get_output_names(sequence_));
    return std::move(workload_);
  }

 private:
  void* room(size_t bytes) { return memory_.emplace_back(bytes).data(); }

  template <class Table>
  Table* open(mlsdk_decoder_section name, Table* (*create)(const void*, uint64_t, void*), size_t bytes) {
    mlsdk_decoder_vgf_section_info section;
    mlsdk_decoder_get_header_section_info(header_, name, &section);
    Table* table = create(file_.data() + section.offset, section.size, room(bytes));
    if (table == nullptr) malformed("the VGF file is damaged");
    return table;
  }

  static uint32_t within(uint32_t position, size_t count) {
    if (position >= count) malformed("the VGF file names the entry {} of a table of {}", position, count);
    return position;
  }

  Resource& resource_of_constant(uint32_t constant) {
    within(constant, mlsdk_decoder_get_constant_table_num_entries(constants_));
    return workload_.resources[within(mlsdk_decoder_constant_table_get_mrt_index(constants_, constant),
                                      workload_.resources.size())];
  }

  Resource resource(uint32_t index) const {
    mlsdk_vk_descriptor_type type = 0;
    if (!mlsdk_decoder_get_vk_descriptor_type(resources_, index, &type)) type = VK_DESCRIPTOR_TYPE_TENSOR_ARM;
    mlsdk_decoder_tensor_dimensions shape;
    mlsdk_decoder_tensor_dimensions strides;
    mlsdk_decoder_model_resource_table_get_tensor_shape(resources_, index, &shape);
    mlsdk_decoder_model_resource_table_get_tensor_strides(resources_, index, &strides);
    if (strides.size > 0) unsupported("the VGF file has a tensor with strides of its own");
    mlsdk_alias_group_id group = 0;
    const bool is_shared = mlsdk_decoder_model_resource_table_get_alias_group_id(resources_, index, &group);
    vulkan::check_codes(type, mlsdk_decoder_get_vk_format(resources_, index));
    Resource made{.type = static_cast<VkDescriptorType>(type),
                  .format = static_cast<VkFormat>(mlsdk_decoder_get_vk_format(resources_, index)),
                  .shape = {shape.data, shape.data + shape.size},
                  .storage = is_shared ? -1 - int64_t{group} : index};
    if (made.shape.empty()) made.shape = {1};
    if (const auto* sampler =
            mlsdk_decoder_model_resource_table_get_sampler_config_handle(resources_, index)) {
      made.sampler = {
          static_cast<VkFilter>(
              mlsdk_decoder_model_resource_table_sampler_config_get_min_filter(resources_, sampler)),
          static_cast<VkFilter>(
              mlsdk_decoder_model_resource_table_sampler_config_get_mag_filter(resources_, sampler)),
          static_cast<VkSamplerAddressMode>(
              mlsdk_decoder_model_resource_table_sampler_config_get_address_mode_u(resources_, sampler)),
          static_cast<VkSamplerAddressMode>(
              mlsdk_decoder_model_resource_table_sampler_config_get_address_mode_v(resources_, sampler)),
          static_cast<VkBorderColor>(
              mlsdk_decoder_model_resource_table_sampler_config_get_border_color(resources_, sampler))};
    }
    return made;
  }

  std::vector<uint32_t> resources_in(mlsdk_decoder_binding_slots_handle slots) const {
    std::vector<uint32_t> found(mlsdk_decoder_binding_slot_size(sequence_, slots));
    for (uint32_t i = 0; i < found.size(); ++i)
      found[i] = mlsdk_decoder_binding_slot_mrt_index(sequence_, slots, i);
    return found;
  }

  std::vector<std::string> names_in(mlsdk_decoder_names_handle list) const {
    std::vector<std::string> names(
        list != nullptr ? mlsdk_decoder_model_sequence_get_names_size(sequence_, list) : 0);
    for (uint32_t i = 0; i < names.size(); ++i) {
      if (const char* name = mlsdk_decoder_model_sequence_get_name(sequence_, list, i)) names[i] = name;
    }
    return names;
  }

  vulkan::Segment segment(uint32_t index) {
    const uint32_t module = within(mlsdk_decoder_model_sequence_get_segment_module_index(sequence_, index),
                                   mlsdk_decoder_get_module_table_num_entries(modules_));
    mlsdk_decoder_spirv_code code{};
    if (mlsdk_decoder_module_has_spirv_code(modules_, module))
      mlsdk_decoder_get_spirv_module_code(modules_, module, &code);
    const char* entry_point = mlsdk_decoder_get_module_entry_point(modules_, module);
    vulkan::Segment made{
        mlsdk_decoder_model_sequence_get_segment_type(sequence_, index) == mlsdk_decoder_module_type_graph,
        std::as_bytes(std::span(code.code, code.words)), entry_point != nullptr ? entry_point : ""};
    if (mlsdk_decoder_get_push_constant_ranges_size(
            sequence_, mlsdk_decoder_model_sequence_get_segment_push_constant_range(sequence_, index)) > 0)
      unsupported("a shader of the VGF file has push constants, for which the file has no values");
    if (made.is_graph) {
      const auto* constants = mlsdk_decoder_model_sequence_get_segment_constant_bindings(sequence_, index);
      for (uint32_t i = 0; i < mlsdk_decoder_graph_constant_binding_size(sequence_, constants); ++i) {
        mlsdk_decoder_graph_constant_binding constant;
        mlsdk_decoder_graph_constant_binding_get(sequence_, constants, i, &constant);
        made.constants.emplace_back(constant.graph_constant_id,
                                    resource_of_constant(constant.constant_table_index));
      }
    } else {
      mlsdk_decoder_dispatch_shape groups;
      mlsdk_decoder_model_sequence_get_segment_dispatch_shape(sequence_, index, &groups);
      made.groups = std::to_array(groups.data);
    }
    // The lists of inputs and outputs have other binding numbers than the descriptor sets, which count.
    const std::vector<uint32_t> outputs =
        resources_in(mlsdk_decoder_model_sequence_get_segment_output_binding_slot(sequence_, index));
    for (uint32_t set = 0;
         set < mlsdk_decoder_model_sequence_get_segment_descriptorset_info_size(sequence_, index); ++set) {
      const auto* slots =
          mlsdk_decoder_model_sequence_get_segment_descriptor_binding_slot(sequence_, index, set);
      for (uint32_t i = 0; const uint32_t resource : resources_in(slots)) {
        made.bindings.push_back(
            {mlsdk_decoder_model_sequence_get_segment_descriptorset_index(sequence_, index, set),
             mlsdk_decoder_binding_slot_binding_id(sequence_, slots, i++), resource,
             std::ranges::count(outputs, resource) > 0});
      }
    }
    return made;
  }

  std::span<const std::byte> file_;
  std::list<std::vector<std::byte>> memory_;
  mlsdk_decoder_header_decoder* header_ = nullptr;
  mlsdk_decoder_module_table_decoder* modules_;
  mlsdk_decoder_model_sequence_decoder* sequence_;
  mlsdk_decoder_model_resource_table_decoder* resources_;
  mlsdk_decoder_constant_table_decoder* constants_;
  vulkan::Workload workload_;
};

}  // namespace

bool has_decoder() { return true; }
void require_decoder() {}

vulkan::Workload decode(std::span<const std::byte> file) { return Decoder(file).run(); }

}  // namespace rushlight::vgf

#else

namespace rushlight::vgf {

bool has_decoder() { return false; }

void require_decoder() {
  unsupported(
      "this build of Rushlight lacks Arm's VGF decoder; run: pip install ai-ml-sdk-vgf-library, and build "
      "again");
}

vulkan::Workload decode(std::span<const std::byte> /*file*/) {
  require_decoder();
  return {};
}

}  // namespace rushlight::vgf

#endif

#include "backends/vulkan/run/pipelines.h"

#include "backends/vulkan/run/executor.h"
#include "backends/vulkan/run/steps.h"
#include "base/fingerprint.h"
#include "base/paths.h"
#include "base/throw.h"
#include "os/files.h"
#include "os/platform.h"

namespace rushlight::vulkan {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostFiles = 256;
constexpr std::string_view kEnding = ".pipelines";

/// Empty if there is none.
fs::path cache_folder() {
  if (const auto own = os::environment_variable("RUSHLIGHT_CACHE")) return to_path(*own);
  for (const auto& [variable, below] :
       {std::pair("XDG_CACHE_HOME", "rushlight"), std::pair("LOCALAPPDATA", "rushlight"),
        std::pair("HOME", ".cache/rushlight")}) {
    if (const auto folder = os::environment_variable(variable); folder && !folder->empty())
      return to_path(*folder) / below;
  }
  return {};
}

/// A file starts with this, since drivers trust what they are given.
std::string seal_of(std::string_view content) {
  return fmt::format("{:016x}", Fingerprint::of(std::as_bytes(std::span(content))));
}

std::string read_cache(const fs::path& path) {
  std::string content;
  std::ignore = without_throwing([&] { content = os::map_file(path).text(); });
  const std::string rest = content.substr(std::min(seal_of("").size(), content.size()));
  return content.starts_with(seal_of(rest)) ? rest : "";
}

void drop_oldest(const fs::path& folder) {
  std::multimap<fs::file_time_type, fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.path().extension() == kEnding) files.emplace(entry.last_write_time(), entry.path());
  }
  for (; files.size() > kMostFiles; files.erase(files.begin())) fs::remove(files.begin()->second);
}

}  // namespace

Pipelines::Pipelines(Device& device, uint64_t identity) : objects_(device) {
  Fingerprint print;
  for (const uint64_t part :
       {identity, uint64_t{device.properties.vendorID}, uint64_t{device.properties.deviceID},
        uint64_t{device.properties.driverVersion}})
    print.add(part);
  print.add(std::as_bytes(std::span(device.properties.pipelineCacheUUID)));
  if (const fs::path folder = cache_folder(); !folder.empty())
    path_ = folder / fmt::format("{:016x}{}", print.value(), kEnding);
  const std::string content = path_.empty() ? "" : read_cache(path_);
  saved_bytes_ = content.size();
  std::error_code ignored;
  if (!content.empty()) fs::last_write_time(path_, fs::file_time_type::clock::now(), ignored);
  cache_ = objects_.make<VkPipelineCache>(
      "PipelineCache", VkPipelineCacheCreateInfo{.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                                 .initialDataSize = content.size(),
                                                 .pInitialData = content.data()});
}

void Pipelines::save() {
  std::ignore = without_throwing([this] {
    size_t bytes = 0;
    RL_VK_CHECKED(objects_.device, vkGetPipelineCacheData, cache_, &bytes, nullptr);
    if (path_.empty() || bytes <= saved_bytes_) return;
    std::string content(bytes, 0);
    RL_VK_CHECKED(objects_.device, vkGetPipelineCacheData, cache_, &bytes, content.data());
    content.resize(saved_bytes_ = bytes);
    fs::create_directories(path_.parent_path());
    os::write_file(path_, seal_of(content) + content);
    drop_oldest(path_.parent_path());
  });
}

const std::string& Pipelines::obstacle(std::span<const std::byte> code, int64_t bindings) {
  const auto [entry, is_new] = obstacles_.try_emplace({code.data(), code.size(), bindings});
  if (!is_new) return entry->second;
  const VkPhysicalDeviceLimits& limits = objects_.device.properties.limits;
  const int64_t most = std::min({limits.maxPerStageDescriptorStorageBuffers,
                                 limits.maxDescriptorSetStorageBuffers, limits.maxPerStageResources});
  const Status status = without_throwing([&] {
    if (bindings > most)
      unsupported("a shader has {} storage buffers, and this GPU allows {}", bindings, most);
    check_limits(objects_.device, SpirvModule(Bytes{code}.text()), "main");
  });
  return entry->second = status.ok() ? "" : status.message();
}

Pipelines::Pipeline Pipelines::layouts_for(int64_t bindings) {
  if (layouts_.contains(bindings)) return layouts_.at(bindings);
  std::vector<VkDescriptorSetLayoutBinding> slots(bindings);
  for (uint32_t i = 0; i < slots.size(); ++i)
    slots[i] = {i, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1, VK_SHADER_STAGE_COMPUTE_BIT};
  Pipeline made{};
  made.bindings = objects_.make<VkDescriptorSetLayout>(
      "DescriptorSetLayout",
      VkDescriptorSetLayoutCreateInfo{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                                      .bindingCount = static_cast<uint32_t>(bindings),
                                      .pBindings = slots.data()});
  const VkPushConstantRange constants{VK_SHADER_STAGE_COMPUTE_BIT, 0, kPushWords * sizeof(uint32_t)};
  made.layout = objects_.make<VkPipelineLayout>(
      "PipelineLayout", VkPipelineLayoutCreateInfo{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                                   .setLayoutCount = 1,
                                                   .pSetLayouts = &made.bindings,
                                                   .pushConstantRangeCount = 1,
                                                   .pPushConstantRanges = &constants});
  return layouts_[bindings] = made;
}

const Pipelines::Pipeline& Pipelines::get(std::span<const std::byte> code, int64_t bindings) {
  const Key key{code.data(), code.size(), bindings};
  if (pipelines_.contains(key)) return pipelines_.at(key);
  throw_if_interrupted();
  Objects passing(objects_.device);
  Pipeline made = layouts_for(bindings);
  const std::vector<uint32_t> strict =
      SpirvModule(Bytes{code}.text()).with_float_controls(objects_.device.features.float_controls);
  const VkShaderModuleCreateInfo words{.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                       .codeSize = strict.size() * sizeof(uint32_t),
                                       .pCode = strict.data()};
  const VkComputePipelineCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .module = passing.make<VkShaderModule>("ShaderModule", words),
                .pName = "main"},
      .layout = made.layout};
  RL_VK_CHECKED(objects_.device, vkCreateComputePipelines, cache_, 1, &info, nullptr, &made.handle);
  objects_.adopt("vkDestroyPipeline", made.handle);
  return pipelines_[key] = made;
}

}  // namespace rushlight::vulkan

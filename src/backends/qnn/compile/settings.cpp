
#include "backends/qnn/compile/soc.h"
#include "base/letter_case.h"
#include "base/read_number.h"
#include "base/text.h"

namespace rushlight::qnn {
namespace {

constexpr std::string_view kAnyText;
constexpr std::string_view kAnyCount = "N";

/// The options of onnxruntime-qnn 2.7, by the values that they take.
constexpr std::pair<std::string_view, std::string_view> kOptions[] = {
    {"0 1",
     "disable_file_mapped_weights dump_json_qnn_graph dump_qnn_ep_input_graph dump_qnn_ir_dlc "
     "enable_block_quant_weight_optimization enable_framework_op_trace enable_htp_fp16_clamp_overflow "
     "enable_htp_fp16_precision enable_htp_graph_splitting enable_htp_monolithic_lstm "
     "enable_htp_prepare_and_load enable_htp_prepare_only enable_htp_shared_memory_allocator "
     "enable_htp_spill_fill_buffer enable_vtcm_backup_buffer_sharing extended_udma htp_bf16_enable "
     "htp_share_resource_optimization offload_graph_io_quantization skip_backend_op_validation "
     "skip_qnn_version_check"},
    {kAnyCount,
     "device_id htp_arch htp_graph_splitting_num_prepare_threads htp_reused_io_limit_mb "
     "num_graph_prepare_threads rpc_control_latency soc_model vtcm_mb"},
    {kAnyText,
     "backend_path dump_qnn_ep_input_graph_dir dump_qnn_ir_dlc_dir framework_op_trace_dir json_qnn_graph_dir "
     "op_affinity op_packages profiling_file_path qnn_ir_backend_path qnn_saver_path"},
    {"0 1 2 3", "htp_graph_finalization_optimization_mode"},
    {"balanced burst default extreme_power_saver high_performance high_power_saver low_balanced "
     "low_power_saver power_saver sustained_high_performance",
     "htp_performance_mode"},
    {"off basic detailed optrace", "profiling_level"},
    {"low normal_low normal normal_high high high_plus critical critical_plus", "qnn_context_priority"}};

/// The number that `text` spells, or -1.
int64_t count_in(std::string_view text) {
  int32_t count = -1;
  return read_number(text, count) == text.size() ? count : -1;
}

bool is_among(std::string_view word, std::string_view words) {
  return std::ranges::count(split(words, " "), word) > 0;
}

void check_option(const std::string& name, std::string value) {
  const auto* option =
      std::ranges::find_if(kOptions, [&](const auto& each) { return is_among(name, each.second); });
  if (option == std::end(kOptions))
    fail(ErrorKind::kInput, "Qualcomm's plug-in has no option '{}'; it has {}", name,
         join(kOptions, ", ", [](const auto& each) { return join(split(each.second, " ")); }));
  if (value.empty() || value.find_first_of("\t\n") != std::string::npos)
    fail(ErrorKind::kInput, "the option htp.{} needs a value of one line", name);
  const std::string_view choices = option->first;
  // The plug-in reads words in either case.
  value = lower_case(value);
  if (choices == kAnyText || (choices == kAnyCount ? count_in(value) >= 0 : is_among(value, choices))) return;
  fail(ErrorKind::kInput, "the option htp.{} is '{}', but must be {}", name, value,
       choices == kAnyCount ? "a whole number from 0" : "one of " + join(split(choices, " ")));
}

}  // namespace

Settings settings_for(const Soc& soc, Settings given) {
  for (auto& [name, value] : given) {
    // Our own options are spelt so, but the plug-in would fall back on its default.
    if (value == "true" || value == "false") value = value == "true" ? "1" : "0";
    check_option(name, value);
  }
  given.insert({{"soc_model", std::to_string(soc.model)},
                {"htp_arch", std::to_string(soc.architecture)},
                {"vtcm_mb", std::to_string(soc.vtcm_megabytes)}});
  // Qualcomm's compiler takes any size, and makes a context that the SoC cannot load.
  if (count_in(given.at("vtcm_mb")) > soc.vtcm_megabytes)
    fail(ErrorKind::kInput, "the option htp.vtcm_mb is {}, but the {} has {} MB of VTCM", given.at("vtcm_mb"),
         soc.name, soc.vtcm_megabytes);
  return given;
}

}  // namespace rushlight::qnn

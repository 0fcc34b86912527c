#include "backends/vulkan/compile/payload.h"

#include "backends/vulkan/compile/kernels/families.h"
#include "backends/vulkan/compile/lower.h"
#include "compiler/evaluate.h"
#include "compiler/write/file.h"
#include "ir/ops.h"

namespace rushlight::vulkan {
namespace {

using compiler::Schedule;
using compiler::Step;
using compiler::View;
using Form = Kernel::Form;

/// The storage buffers that every device gives a shader.
constexpr int64_t kLeastBindings = 4;
/// Mesa's software driver silently leaves all loops after 65535 trips in all, and a real GPU would be too
/// slow there.
constexpr int64_t kMostTrips = 60000;

constexpr std::pair<const steps::Definition*, void (*)(Kernel&)> kKernels[] = {
    {&AttentionStep::kStep, write_attention},
    {&LayerStep::kConv, write_product},
    {&LayerStep::kDepthwise, write_depthwise},
    {&LayerStep::kMatmul, write_product},
    {&steps::Binary::kStep, write_elementwise},
    {&steps::BlockRows::kStep, write_block_rows},
    {&steps::ChooseScale::kStep, write_choose_scale},
    {&steps::Copy::kStep, write_elementwise},
    {&steps::Cumulate::kStep, write_cumulate},
    {&steps::Dequantize::kStep, write_elementwise},
    {&steps::FusedElementwise::kStep, write_elementwise},
    {&steps::FusedReduce::kStep, write_reduce},
    {&steps::Gather::kStep, write_gather},
    {&steps::GroupMoments::kStep, write_group_moments},
    {&steps::IntegerPool::kStep, write_pool},
    {&steps::Iota::kStep, write_iota},
    {&steps::LookUp::kStep, write_look_up},
    {&steps::Norm::kStep, write_norm},
    {&steps::Pool::kStep, write_pool},
    {&steps::Quantize::kStep, write_elementwise},
    {&steps::Reduce::kStep, write_reduce},
    {&steps::Resample::kStep, write_resample},
    {&steps::Scatter::kStep, write_scatter},
    {&steps::Select::kStep, write_elementwise},
    {&steps::Softmax::kStep, write_softmax},
    {&steps::Unary::kStep, write_elementwise},
    {&steps::WrapIndex::kStep, write_elementwise}};

/// A lowered copy of a partition, and its steps.
class Scheduled {
 public:
  explicit Scheduled(const ir::Graph& partition) {
    ir::Graph& graph = methods_.emplace_back();
    copy_graph(partition, graph);
    lower(graph);
    for (const ir::Node& node : graph.body.nodes) {
      if (!node.is_static && !node.blocks.empty()) unsupported("the CPU steers branches and loops");
    }
    schedule_ = compiler::schedule_method(graph, true);
    // Even a size that depends on data is known before the partition runs.
    for (int64_t i = 0; i < schedule_.outputs.size(); ++i) {
      compiler::Buffer& buffer = schedule_.buffers[schedule_.outputs[i].view.buffer];
      buffer = {plan::Region::Output, buffer.bytes, i};
    }
    const ir::Cursor cursor(graph, graph.body, std::prev(graph.body.nodes.end()), nullptr);
    for (const compiler::Weight& weight : schedule_.weights) {
      const ir::Value x = weight.value;
      if (x.type().bytes().constant() > kLargestBuffer)
        unsupported("it has a weight of over {} MiB, which not every GPU can bind", kLargestBuffer >> 20);
      if (x.dtype() == DType::kInt64 && !compiler::holds_everywhere((x >= INT32_MIN) & (x <= INT32_MAX)))
        unsupported("it has an int64 that does not fit the GPU's 32 bits");
    }
  }

  void check() const {
    for (const Step& step : schedule_.steps) {
      if (is_dispatch(step)) write_form(step, {}, false);
    }
  }

  Bytes write(bool strip, const compiler::Dump& dump) {
    dump("lowered.txt", text_of(methods_.front()));
    Ints places;
    for (const Step& step : schedule_.steps) {
      throw_if_interrupted();
      if (step.kernel == &steps::Scatter::kStep && step.inputs[0] != step.outputs[0])
        add_forms({plan::Action::Kernel,
                   &steps::Copy::kStep,
                   step.inputs.before(1),
                   step.outputs,
                   {},
                   step.origin});
      if (is_dispatch(step)) {
        add_forms(step);
      } else {
        written_.push_back(step);
      }
      places.push_back(written_.size() - 1);
    }
    for (const auto& [code, view] : shaders_) dump(fmt::format("{}.spv", view.buffer), code);
    for (compiler::LabelLocation& location : schedule_.label_locations) location.step = places[location.step];
    schedule_.steps = std::move(written_);
    if (strip) compiler::strip(schedule_);
    List<Schedule> schedules{std::move(schedule_)};
    return compiler::write_file(methods_, schedules);
  }

 private:
  static bool is_dispatch(const Step& step) {
    if (step.action == plan::Action::Read) unsupported("it reads a size at run time");
    return step.action == plan::Action::Kernel && step.kernel != &ShaderStep::kStep;
  }

  Form write_form(const Step& step, Kernel::Answers answers, bool otherwise,
                  std::optional<int64_t> most_bindings = {}) const {
    const auto* found =
        std::ranges::find(kKernels, step.kernel, [](const auto& entry) { return entry.first; });
    if (found == std::end(kKernels)) unsupported("the GPU has no kernel for {}", step.kernel->name);
    Kernel kernel(schedule_, step, std::move(answers), otherwise, most_bindings);
    found->second(kernel);
    Form form = kernel.finish();
    if (!otherwise && form.trips.low() > kMostTrips) unsupported("its rows are too long for one shader");
    return form;
  }

  /// The best form comes first, and the last is for any device.
  List<Form> write_forms(const Step& step) const {
    List<Form> forms;
    for (Kernel::Answers answers;; answers.back() = false) {
      answers = forms.emplace_back(write_form(step, answers, true)).answers;
      while (!answers.empty() && !answers.back()) answers.pop_back();
      if (answers.empty()) break;
    }
    if (forms[-1].bindings > kLeastBindings)
      forms.push_back(write_form(step, {}, false, kLeastBindings - (forms[-1].has_fault ? 1 : 0)));
    return forms;
  }

  void add_forms(const Step& step) {
    const List<Form> forms = write_forms(step);
    const auto fits = [](const Form& form) { return less_equal(form.trips, kMostTrips); };
    if (fits(forms[-1]).low() == 0)
      written_.push_back(
          {.action = plan::Action::Check,
           .attributes =
               {{ir::Check::kCondition, fits(forms[-1])},
                {ir::Check::kMessage,
                 "a row is too long for the GPU; give a smaller input, or name its call in keep_on_cpu"}},
           .origin = step.origin});
    const List<View> operands = step.inputs.filter([](const View& view) { return view.buffer >= 0; });
    for (const Form& form : forms) {
      const ir::Attributes choice{
          {DispatchStep::kHasNextForm, &form != &forms.back()},
          {DispatchStep::kCondition, form.attributes.size(DispatchStep::kCondition) * fits(form)}};
      written_.push_back({plan::Action::Kernel, &DispatchStep::kStep, List<View>{store(form.code)} + operands,
                          step.outputs, form.attributes + choice, step.origin});
    }
  }

  View store(const std::string& code) {
    const auto [entry, is_new] = shaders_.try_emplace(code);
    if (!is_new) return entry->second;
    ir::Graph& graph = methods_.front();
    const ir::Cursor cursor(graph, graph.body, graph.body.nodes.begin(), nullptr);
    const ir::Type type{DType::kUint8, {code.size()}};
    schedule_.buffers.push_back({plan::Region::Constant, type.bytes(), schedule_.weights.size()});
    schedule_.weights.push_back({constant(Bytes::holding(code), type), {0}});
    return entry->second = {schedule_.buffers.size() - 1, type.dtype, type.shape, {1}, 0};
  }

  std::list<ir::Graph> methods_;
  Schedule schedule_;
  List<Step> written_;
  std::map<std::string, View> shaders_;
};

}  // namespace

void check_kernels(const ir::Graph& group) { Scheduled(group).check(); }

Bytes write_payload(const ir::Graph& partition, bool strip, const compiler::Dump& dump) {
  return Scheduled(partition).write(strip, dump);
}

}  // namespace rushlight::vulkan

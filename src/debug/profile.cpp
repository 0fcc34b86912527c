#include "debug/profile.h"

#include <cmath>

#include "base/dtype.h"
#include "base/throw.h"
#include "compiler/quantize/sampler.h"
#include "debug/timeline.h"
#include "measure/timing.h"
#include "os/console.h"
#include "os/files.h"
#include "rushlight/compiler.h"

namespace rushlight::debug {
namespace {

std::vector<std::string> cells(const Cost& cost, double whole, std::initializer_list<std::string> more) {
  std::vector<std::string> all{fmt::format("{:.3f}", cost.milliseconds), percent(cost.milliseconds, whole),
                               percent(cost.least, cost.measured)};
  all.insert(all.end(), more);
  return all;
}

Json json_of(const Cost& cost, Json fields) {
  return std::move(fields).with(
      {{"ms", cost.milliseconds},
       {"calls", cost.calls},
       {"share_of_limit", cost.measured > 0 ? cost.least / cost.measured : Json()}});
}

std::string shapes_of(const plan::Plan& plan, const plan::Kernel& kernel, const host::Sizes& sizes) {
  std::vector<std::string> taken;
  for (const int32_t view : *kernel.inputs()) {
    if (view >= 0 && taken.size() < 2 && format::buffer_of(plan, view).region() != plan::Region::Constant)
      taken.push_back(sizes.text_of(*plan.views()->Get(view)));
  }
  return join(taken) + " -> " +
         join(*kernel.outputs(), ", ", [&](int32_t view) { return sizes.text_of(*plan.views()->Get(view)); });
}

/// The slowest first.
std::vector<TimedStep> steps_in(const Timeline& timeline, const host::Sizes& sizes,
                                double& run_milliseconds) {
  const plan::Plan& plan = timeline.plan;
  const std::vector<const Timeline::Run*> runs = timeline.faster_half();
  const auto count = static_cast<double>(runs.size());
  std::map<uint32_t, Cost> sums;
  std::map<uint32_t, double> extents;
  for (const Timeline::Run* run : runs) {
    for (const format::Span& span : *run) {
      sums[span.step] += {timeline.milliseconds(span), 1};
      extents[span.step] += span.detail;
    }
  }
  run_milliseconds = sums.extract(format::Span::kWholeRun).mapped().milliseconds / count;
  std::vector<TimedStep> steps;
  for (const auto& [index, sum] : sums) {
    const plan::Kernel& kernel = *plan.steps()->Get(index)->action_as_Kernel();
    const Roofline roofline =
        roofline_of(plan, kernel, sizes, std::llround(extents[index] / sum.calls), timeline.header.limits);
    const Cost cost{sum.milliseconds / count, sum.calls / count, 1000 * roofline.seconds * sum.calls / count,
                    roofline.bound.empty() ? 0 : sum.milliseconds / count};
    steps.push_back({{plan, index}, index, cost, roofline, shapes_of(plan, kernel, sizes)});
  }
  std::ranges::stable_sort(steps, std::greater(),
                           [](const TimedStep& step) { return step.cost.milliseconds; });
  return steps;
}

Json add_steps(Report& report, const std::vector<TimedStep>& steps, double whole) {
  Table& table = report.add_table(
      {"By step", {"ms", "share", "of limit", "limit", "kernel", "shapes", "node", "module"}, 3});
  for (const TimedStep& step : steps) {
    const std::string node = step.origin != nullptr ? step.origin->node()->str() : "";
    table.rows.push_back(cells(step.cost, whole,
                               {std::string(step.roofline.bound), step.kernel, step.shapes, node,
                                step.origin != nullptr ? step.origin->module_path()->str() : ""}));
    report.milliseconds[step.node()] += step.cost.milliseconds;
  }
  return Json::list(steps, [](const TimedStep& step) {
    return json_of(step.cost,
                   step.json().with({{"step", step.index},
                                     {"kernel", step.kernel},
                                     {"multiply_adds", step.roofline.multiply_adds},
                                     {"bytes", step.roofline.bytes},
                                     {"shapes", step.shapes},
                                     {"limit", step.roofline.bound.empty() ? Json() : step.roofline.bound}}));
  });
}

Json add_groups(Report& report, const std::string& kind, const std::map<std::string, Cost>& costs,
                double whole) {
  std::vector<std::pair<std::string, Cost>> sorted(costs.begin(), costs.end());
  std::ranges::stable_sort(sorted, std::greater(), [](const auto& each) { return each.second.milliseconds; });
  Table& table = report.add_table({"By " + kind, {"ms", "share", "of limit", "steps", kind}, 4});
  for (const auto& [name, cost] : sorted)
    table.rows.push_back(cells(cost, whole, {fmt::format("{:g}", cost.calls), name}));
  return Json::list(sorted, [](const auto& each) {
    return json_of(each.second, Json::object({{"name", each.first}}));
  });
}

class EventCounter final : public Tracer {
 public:
  void event(std::string_view node, int64_t count, std::string_view unit) override {
    counts[{std::string(node), std::string(unit)}] += count;
  }
  void value(std::string_view /*node*/, const Tensor& /*result*/) override {}

  using Key = std::pair<std::string, std::string>;  ///< A node and a unit.
  std::map<Key, int64_t> counts;
};

/// Reporting events slows a delegate, so they come from a run of their own.
Json add_events(Report& report, const Program& program, size_t method, const io::Arrays& inputs,
                const ProfileOptions& options) {
  EventCounter counter;
  if (!options.recording && !program.methods()[method].partitions.empty()) {
    Model model(program, {.threads = options.threads,
                          .delegates = builtin_delegates(),
                          .tracer = &counter,
                          .gpu = options.gpu});
    model.method(options.method).run(io::tensors_of(inputs));
  }
  std::map<std::string, std::string> modules;
  for (const plan::Origin* origin : *program.contents().container.plan(method).origins())
    modules.emplace(origin->node()->str(), origin->module_path()->str());
  std::vector<std::pair<EventCounter::Key, int64_t>> sorted(counter.counts.begin(), counter.counts.end());
  std::ranges::stable_sort(sorted, std::greater(), [](const auto& each) { return each.second; });
  Table& table = report.add_table({"As the delegates tell it", {"count", "unit", "node", "module"}, 1});
  std::vector<Json> events;
  for (const auto& [key, count] : sorted) {
    const auto& [node, unit] = key;
    table.rows.push_back({std::to_string(count), unit, node, modules[node]});
    events.push_back(
        Json::object({{"node", node}, {"module", modules[node]}, {"count", count}, {"unit", unit}}));
  }
  return Json::list(events);
}

std::string summary_of(const Timeline& timeline, const std::vector<TimedStep>& steps, const Cost& all,
                       double whole) {
  std::string text = fmt::format(
      "{} takes {:.3f} ms, of which its steps take {}; threads: {}; the mean of the faster half of {} runs\n",
      timeline.name, whole, percent(all.milliseconds, whole), timeline.header.threads, timeline.runs.size());
  if (const format::MachineLimits& limits = timeline.header.limits; all.measured > 0)
    text += fmt::format(
        "the CPU's steps reach {} of its limits, which in a second are {:.0f} G float or {:.0f} G integer "
        "operations, {:.1f} GB from memory and {:.1f} GB within the cache\n",
        percent(all.least, all.measured), limits.float_operations / 1e9, limits.integer_operations / 1e9,
        limits.memory_bytes / 1e9, limits.cache_bytes / 1e9);
  if (std::ranges::any_of(steps,
                          [](const TimedStep& step) { return step.cost.least > step.cost.milliseconds; }))
    text +=
        "a step passes 100% if it needs fewer products than its definition, or its weights stay in the "
        "cache\n";
  if (!steps.empty())
    text += fmt::format("slowest: {}, with {}\n",
                        steps[0].origin != nullptr ? describe(*steps[0].origin) : steps[0].kernel,
                        percent(steps[0].cost.milliseconds, whole));
  return text;
}

measure::Recorded record(const Program& program, size_t method, std::span<const Tensor> inputs,
                         const ProfileOptions& options) {
  if (options.recording) return {std::string(options.recording->text()), 1};
  os::Progress progress;
  progress.show("profiling");
  const ModelOptions model{.threads = options.threads, .delegates = builtin_delegates(), .gpu = options.gpu};
  return measure::record_runs(program, model, method, inputs, options.seconds);
}

std::string disturbance_of(const Timeline& timeline, double cpu_share) {
  measure::Times times{{}, cpu_share};
  for (const Timeline::Run& run : timeline.runs)
    times.milliseconds.push_back(timeline.milliseconds(run.back()));
  std::ranges::sort(times.milliseconds);
  return times.disturbance();
}

}  // namespace

io::Arrays invent_inputs(const Signature& signature) {
  io::Arrays arrays;
  for (const Port& port : signature.inputs) {
    if (std::ranges::count(port.shape, -1) > 0)
      fail(ErrorKind::kInput, "input '{}' has the varying shape {}; give the inputs", port.name,
           port.shape_text);
    arrays.push_back(io::new_array(port.name, port.dtype, port.shape));
  }
  compiler::fill_with_noise(arrays);
  return arrays;
}

Report profile(const Program& program, const io::Arrays& inputs, const ProfileOptions& options) {
  const size_t method = host::find_method(program, options.method);
  const std::vector<Tensor> tensors = io::tensors_of(inputs);
  const measure::Recorded recorded = record(program, method, tensors, options);
  const Timeline timeline(recorded.recording, program, method);
  double whole = 0;
  const std::vector<TimedStep> steps =
      steps_in(timeline, host::Sizes::for_inputs(timeline.plan, tensors), whole);
  Cost all;
  std::map<std::string, Cost> operators;
  std::map<std::string, Cost> modules;
  for (const TimedStep& step : steps) {
    all += step.cost;
    operators[step.op()] += step.cost;
    const std::string path = step.origin != nullptr ? step.origin->module_path()->str() + "." : "";
    for (size_t end = 0; (end = path.find('.', end + 1)) != std::string::npos;)
      modules[path.substr(0, end)] += step.cost;
  }
  const std::string disturbance = disturbance_of(timeline, recorded.cpu_share);
  Report report{"Profile", summary_of(timeline, steps, all, whole) + disturbance};
  report.figures = {
      {disturbance.empty() ? "Time" : "Time, disturbed by other load", milliseconds_text(whole)}};
  if (all.measured > 0)
    report.figures.emplace_back("Of the machine's limit", percent(all.least, all.measured));
  report.charts = {chart_times(steps, whole)};
  const format::MachineLimits& limits = timeline.header.limits;
  report.json = Json::object({{"method", timeline.name},
                              {"run_ms", whole},
                              {"steps_ms", all.milliseconds},
                              {"runs", timeline.runs.size()},
                              {"threads", timeline.header.threads},
                              {"is_disturbed", !disturbance.empty()},
                              {"limits", Json::object({{"float_operations", limits.float_operations},
                                                       {"integer_operations", limits.integer_operations},
                                                       {"memory_bytes", limits.memory_bytes},
                                                       {"cache_bytes", limits.cache_bytes}})},
                              {"steps", add_steps(report, steps, whole)},
                              {"operators", add_groups(report, "operator", operators, whole)},
                              {"modules", add_groups(report, "module", modules, whole)},
                              {"events", add_events(report, program, method, inputs, options)}});
  report.set_findings(judge_times(steps, whole));
  if (!options.trace.empty()) os::write_file(options.trace, timeline.chrome_trace());
  write_pictures(program, options, {&report});
  return report;
}

}  // namespace rushlight::debug

// What a profile means: why the slow steps are slow, and which modules they are in.

#include "debug/profile.h"

namespace rushlight::debug {
namespace {

constexpr double kLeastShare = 0.05;
constexpr std::string_view kForTinySteps =
    "These steps are so small that starting them costs most. If you have many inputs, export the model for a "
    "larger batch.";

std::string_view advice_for(const TimedStep& step) {
  constexpr double kFarFromLimit = 0.3;
  // Waking the threads and checking the call take some microseconds.
  constexpr double kTinyMilliseconds = 0.005;
  const Roofline& limit = step.roofline;
  if (step.is_partition)
    return "A delegate does this. Fewer partitions mean fewer copies; `rushlight inspect` says what splits "
           "them.";
  if (step.cost.milliseconds < kTinyMilliseconds * step.cost.calls) return kForTinySteps;
  if (limit.bound.empty())
    return "Its limit is not known here. `rushlight tune` shows whether another format is faster.";
  if (limit.multiply_adds == 0)
    return "It is no matrix product, so quantizing gains little. Do it on fewer numbers, or leave it out of "
           "the model.";
  if (step.cost.least < kFarFromLimit * step.cost.milliseconds)
    return "These shapes leave most of the CPU idle. A larger batch may help, or channels in multiples of "
           "16.";
  if (limit.bound == "memory")
    return "It waits for its weights to be read. Make them narrower with `rushlight tune`, or give each call "
           "a larger batch.";
  if (limit.bound == "cache")
    return "It waits for its inputs and results. `--quantize int8` makes those a quarter of floats, and so "
           "does half the resolution.";
  return limit.is_in_integers ? "It multiplies integers already, near the CPU's peak. Only more threads, a "
                                "smaller input or a smaller layer will help."
                              : "It multiplies floats near the CPU's peak. Integers are faster: `rushlight "
                                "tune` finds a format that stays accurate.";
}

/// The module at this depth, or the step's own if that lies higher.
std::string module_of(const TimedStep& step, size_t depth) {
  if (step.origin == nullptr) return step.kernel;
  const std::string path = step.origin->module_path()->str();
  const std::vector<std::string_view> names = split(path, ".");
  return names.empty() ? "the model's own calls"
                       : join(std::span(names).first(std::min(depth, names.size())), ".");
}

}  // namespace

std::vector<Finding> judge_times(const std::vector<TimedStep>& steps, double whole) {
  struct Group {
    const TimedStep* slowest;
    std::string_view advice;
    Cost cost;
    int64_t count = 0;
  };
  std::map<std::pair<std::string, std::string_view>, Group> by_cause;
  for (const TimedStep& step : steps) {
    const std::string_view advice = advice_for(step);
    const std::string kind = advice == kForTinySteps ? "" : step.op();
    Group& group = by_cause.try_emplace({kind, advice}, Group{&step, advice}).first->second;
    group.cost += step.cost;
    ++group.count;
  }
  std::multimap<double, Finding, std::greater<>> sorted;
  for (const auto& [cause, group] : by_cause) {
    const TimedStep& step = *group.slowest;
    const std::string one = step.origin != nullptr ? describe(*step.origin) : step.kernel;
    sorted.emplace(group.cost.milliseconds,
                   Finding{percent(group.cost.milliseconds, whole) + " of the time",
                           group.count == 1 ? one : fmt::format("{} steps like {}", group.count, one),
                           std::string(group.advice)});
  }
  std::vector<Finding> findings;
  for (const auto& [milliseconds, finding] : sorted) {
    if (milliseconds >= kLeastShare * whole) findings.push_back(finding);
  }
  return findings;
}

Chart chart_times(const std::vector<TimedStep>& steps, double whole) {
  constexpr size_t kMostBars = 14;
  constexpr size_t kDeepest = 8;
  constexpr double kLargestShare = 0.3;
  // It goes deeper until no module has most of the time.
  std::vector<std::pair<std::string, Cost>> modules;
  for (size_t depth = 1; depth <= kDeepest && !steps.empty(); ++depth) {
    std::map<std::string, Cost> costs;
    for (const TimedStep& step : steps) costs[module_of(step, depth)] += step.cost;
    modules.assign(costs.begin(), costs.end());
    std::ranges::stable_sort(modules, std::greater(),
                             [](const auto& each) { return each.second.milliseconds; });
    if (modules[0].second.milliseconds <= kLargestShare * whole) break;
  }
  if (const size_t count = modules.size(); count > kMostBars) {
    for (size_t i = kMostBars; i < count; ++i) modules[kMostBars - 1].second += modules[i].second;
    modules.resize(kMostBars);
    modules.back().first = fmt::format("{} others", count - kMostBars + 1);
  }
  Chart chart{
      "Time by module",
      "The solid part is the roofline: the least time that this machine's arithmetic and memory allow."};
  for (const auto& [name, cost] : modules)
    chart.items.push_back({name, cost.milliseconds, milliseconds_text(cost.milliseconds), cost.least});
  return chart;
}

}  // namespace rushlight::debug

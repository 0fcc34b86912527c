// The errors of layers roughly add up. So runs of layers are quantized alone, and the run that does the most
// harm is cut up, or made wider if it is one layer, until the sum is small enough. Whole trials then settle
// how many of those steps are needed.

#include "compiler/quantize/guard.h"

#include <numeric>
#include <utility>

#include "base/json.h"
#include "base/text.h"
#include "host/report.h"
#include "os/progress.h"

namespace rushlight::compiler {
namespace {

/// Of the error that the floor allows. A choice that only just passes on the samples often fails on others.
constexpr double kAimedError = 0.25;
constexpr int64_t kCuts = 4;
/// Once measuring has cost this much, as 180 runs of ResNet-50 do, runs of layers are made wider whole.
constexpr int64_t kMeasuringWork = 6'000'000'000;
constexpr int64_t kFewestMeasurements = 40;
constexpr int64_t kMostMeasurements = 256;
/// Whole trials that only spare layers stop once they have cost this much, as twelve do for ResNet-50.
constexpr int64_t kSparingWork = 3'000'000'000;
constexpr int64_t kMostSparingTrials = 64;

constexpr std::string_view kInBlocks = "da8w8-b32";
/// For each format, those that are a step wider, by preference. Narrower formats come first.
constexpr std::array<std::string_view, 3> kWider[] = {
    {"a8w4", "int8"},    {"int8", "da8w8", "a16w8"},    {"a16w4", "a16w8"},
    {"a16w8", "a16w16"}, {"da8w4", kInBlocks, "da8w8"}, {"da8w6", kInBlocks, "da8w8"},
    {"da8w8", kInBlocks}};

/// From the model's format up to float.
List<std::string> ladder_from(const std::string& format, const TargetRules& rules) {
  const auto has = [&](std::string_view name) {
    return rules.formats.contains(name) && (name != kInBlocks || rules.has_block_kernels);
  };
  List<std::string> ladder{format};
  for (const auto& [from, first, second] : kWider) {
    const std::string_view next = has(first) ? first : second;
    if (from == ladder[-1] && has(next)) ladder.emplace_back(next);
  }
  ladder.emplace_back(rules.has_fp16 ? "fp16" : "float");
  return ladder;
}

class Search {
 public:
  Search(const Quantizer& quantizer, Judge& judge, const List<Candidate>& candidates, const Floor& floor)
      : quantizer_(quantizer),
        judge_(judge),
        candidates_(candidates),
        floor_(floor),
        ladder_(ladder_from(quantizer.wanted.format, quantizer.rules)),
        top_(ladder_.size() - 1),
        names_(override_names(origins_of(quantizer.methods))) {}

  Repair run(const Verdict& plain) {
    judge_.focus();
    const bool must_stay = !quantizer_.rules.has_floats && !floor_.is_named && floor_.may_refuse;
    // Layers go to float only if no format will do.
    if (top_ > 1 && try_rungs(all_at(top_ - 1)).error <= floor_.error()) --top_;
    const Verdict best = try_rungs(all_at(top_));
    double limit = floor_.error();
    if (best.error > limit) {
      const auto is_lossy = [](const auto& entry) { return !entry.second.format.starts_with('f'); };
      if (floor_.is_named ||
          (floor_.may_refuse && std::ranges::none_of(quantizer_.wanted.overrides, is_lossy)))
        refuse_hopeless(best);
      // The user's overrides stand, and the rest may add as much as it could alone.
      limit += best.error;
      if (plain.error <= limit) return {};
    }
    goal_ = best.error + kAimedError * (limit - best.error);
    const Ints rungs = without_implied(spare(find_steps()));
    if (must_stay && rungs.contains(ladder_.size() - 1)) refuse_floats(plain, rungs);
    return {overrides_for(rungs), cost_of(rungs)};
  }

 private:
  /// Candidates that lie together, and have one rung of the ladder.
  struct Run {
    Ints members;
    int64_t rung = 0;
    double harm = 0;
  };

  Ints all_at(int64_t rung) const { return Ints(candidates_.size(), rung); }

  Ints rungs_after(const List<Run>& steps) const {
    Ints rungs = all_at(0);
    for (const Run& step : steps) {
      for (const int64_t member : step.members) rungs[member] = step.rung;
    }
    return rungs;
  }

  /// Dynamic formats are only for linear layers.
  int64_t rung_for(int64_t member, int64_t rung) const {
    return rung > 0 && ladder_[rung].starts_with("da") && !candidates_[member].is_linear ? ladder_.size() - 1
                                                                                         : rung;
  }

  Overrides overrides_for(const Ints& rungs) const {
    List<std::string> nodes;
    std::map<std::string, int64_t> highest;
    for (int64_t member = 0; member < rungs.size(); ++member) {
      for (const std::string& node : rungs[member] > 0 ? candidates_[member].widened : List<std::string>()) {
        if (!highest.contains(node)) nodes.push_back(node);
        highest[node] = std::max(highest[node], rung_for(member, rungs[member]));
      }
    }
    return nodes.map(
        [&](const std::string& node) { return std::pair(names_.at(node), ladder_[highest[node]]); });
  }

  Verdict try_rungs(const Ints& rungs) {
    const Overrides overrides = overrides_for(rungs);
    if (verdicts_.contains(overrides)) return verdicts_.at(overrides);
    progress_.show(fmt::format("trying with {} kept wider", overrides.size()));
    return verdicts_[overrides] = judge_.judge(*judge_.compile(*quantizer_.attempt(overrides), false));
  }

  bool may_measure() const {
    return measurements_ <
           std::clamp(kMeasuringWork / (judge_.quick_work() + 1), kFewestMeasurements, kMostMeasurements);
  }

  Run measured(Run run) {
    std::set<std::string> nodes;
    for (const int64_t member : run.members) {
      if (rung_for(member, run.rung) < ladder_.size() - 1)
        nodes.insert(candidates_[member].nodes.begin(), candidates_[member].nodes.end());
    }
    run.harm = 0;
    if (nodes.empty() || run.rung >= top_) return run;
    progress_.show(fmt::format("measuring the harm of layers alone: {}", ++measurements_));
    const auto alone = quantizer_.attempt(overrides_for(all_at(run.rung)), &nodes);
    run.harm = judge_.judge_quickly(*judge_.compile(*alone, false)).error;
    return run;
  }

  /// Cuts up the worst run, or else makes it wider and adds that to the steps.
  void advance(List<Run>& runs, List<Run>& steps) {
    const auto worst = std::ranges::max_element(runs, {}, &Run::harm);
    const Run run = std::move(*worst);
    runs.erase(worst);
    if (run.members.size() > 1 && may_measure()) {
      const int64_t length = ceil_div(run.members.size(), kCuts);
      for (int64_t start = 0; start < run.members.size(); start += length)
        runs.push_back(measured({run.members.from(start).before(length), run.rung}));
      return;
    }
    steps.push_back(
        {run.members, run.members.size() > 1 ? run.rung + 1 : rung_for(run.members[0], run.rung + 1)});
    if (steps[-1].rung < top_) runs.push_back(measured(steps[-1]));
  }

  /// In the order of their worth. Together they reach the goal.
  List<Run> find_steps() {
    List<Run> steps;
    List<Run> runs{{ir::range(0, candidates_.size()), 0, HUGE_VAL}};
    const auto sum = [&] {
      return std::transform_reduce(runs.begin(), runs.end(), 0.0, std::plus(), std::mem_fn(&Run::harm));
    };
    for (double allowed = goal_; !runs.empty();) {
      for (const int64_t known = steps.size(); !runs.empty() && (steps.size() == known || sum() > allowed);)
        advance(runs, steps);
      const double error = try_rungs(rungs_after(steps)).error;
      if (error <= goal_) break;
      if (may_measure() && judge_.focus()) runs = runs.map([&](const Run& run) { return measured(run); });
      allowed = std::min(goal_, sum() * std::clamp(goal_ / error, 0.25, 0.8));
    }
    return steps;
  }

  /// Leaves out as many of the last steps as it can, and then each other one that is not needed.
  Ints spare(List<Run> steps) {
    int64_t trials = std::clamp<int64_t>(kSparingWork / (judge_.work() + 1), 2, kMostSparingTrials);
    const auto is_enough = [&](const List<Run>& fewer) {
      return !fewer.empty() && trials-- > 0 && try_rungs(rungs_after(fewer)).error <= goal_;
    };
    // The estimate is seldom far out, so the strides start short.
    for (int64_t stride = ceil_div(steps.size(), 8), growth = 2; stride > 0; stride = stride * growth / 2) {
      const bool is_spared = is_enough(steps.before(-stride));
      if (is_spared) steps = steps.before(-stride);
      growth = !is_spared || growth == 1 ? 1 : 4;
    }
    for (int64_t index = steps.size() - 2; index >= 0; --index) {
      if (is_enough(steps.without(index))) steps = steps.without(index);
    }
    return rungs_after(steps);
  }

  /// A call between layers may be in float by now without being told.
  Ints without_implied(Ints rungs) const {
    Ints of_layers = rungs;
    for (int64_t member = 0; member < rungs.size(); ++member) {
      if (candidates_[member].weights == 0) of_layers[member] = 0;
    }
    std::set<std::string> quantized;
    const std::unique_ptr<Attempt> attempt = quantizer_.decide(overrides_for(of_layers));
    for (const Job& job : attempt->jobs) {
      for (int64_t call = 0; call < job.annotations.calls.size(); ++call) {
        if (job.annotations.calls[call].format) quantized.insert(job.calls.outline.calls[call].origin->node);
      }
    }
    for (int64_t member = 0; member < rungs.size(); ++member) {
      if (!quantized.contains(candidates_[member].widened[0])) rungs[member] = of_layers[member];
    }
    return rungs;
  }

  std::string cost_of(const Ints& rungs) const {
    const auto bytes_of = [&](int64_t rung) {
      const std::optional<Format> format = quantizer_.rules.resolve({ladder_[rung]}, {});
      return format ? format->weights.bits() / 8.0 : ladder_[rung] == "fp16" ? 2 : 4;
    };
    double all = 0;
    double added = 0;
    std::map<int64_t, double> products;
    for (int64_t member = 0; member < rungs.size(); ++member) {
      const int64_t rung = rung_for(member, rungs[member]);
      all += candidates_[member].products;
      added += candidates_[member].weights * (bytes_of(rung) - bytes_of(0));
      if (rung > 0) products[rung] += candidates_[member].products;
    }
    const std::string moved = join(products, " and ", [&](const auto& entry) {
      return fmt::format("{:.1f}% in {}", 100 * entry.second / std::max(all, 1.0), ladder_[entry.first]);
    });
    return fmt::format("about {} more weights, and of the layers' products {}",
                       host::bytes_text(static_cast<int64_t>(added)), moved);
  }

  [[noreturn]] void refuse_hopeless(const Verdict& best) const {
    fail(
        ErrorKind::kInput,
        "{} needs a cosine of {} with the float model's, but with every layer that no override names in "
        "float, "
        "the cosine is only {:.4f}; look to the overrides and quantized_io, or accept it with least_cosine=0",
        best.part, floor_.cosine, best.cosine());
  }

  [[noreturn]] void refuse_floats(const Verdict& plain, const Ints& rungs) const {
    const Overrides overrides = overrides_for(rungs);
    List<std::string> layers;
    for (int64_t member = 0; member < rungs.size(); ++member) {
      if (rungs[member] == ladder_.size() - 1)
        layers.push_back("'" + names_.at(candidates_[member].widened[0]) + "'");
    }
    unsupported(
        "in {}, {} has a cosine of only {:.4f} with the float model's, under the floor of {}, and {} has "
        "nothing wide enough for {}. To run those in float on the CPU, give\n  overrides={}\nor accept the "
        "error with least_cosine=0",
        ladder_[0], plain.part, plain.cosine(), floor_.cosine, quantizer_.rules.name, join(layers),
        Json::map(overrides).text());
  }

  const Quantizer& quantizer_;
  Judge& judge_;
  const List<Candidate>& candidates_;
  Floor floor_;
  List<std::string> ladder_;
  int64_t top_;
  std::map<std::string, std::string> names_;
  double goal_ = 0;
  int64_t measurements_ = 0;
  std::map<Overrides, Verdict> verdicts_;
  os::Progress progress_;
};

}  // namespace

Repair find_repair(const Quantizer& quantizer, Judge& judge, const List<Candidate>& candidates,
                   const Floor& floor, const Verdict& plain) {
  return Search(quantizer, judge, candidates, floor).run(plain);
}

}  // namespace rushlight::compiler

// A sensitivity analysis by bisection. The errors of layers roughly add up. So each span of layers is
// quantized alone, and the most sensitive span is split, or made wider if it is one layer, until the sum is
// small enough. Trials of the whole model then settle how many of those steps are needed.

#include "compiler/quantize/guard.h"

#include <numeric>
#include <utility>

#include "base/json.h"
#include "base/text.h"
#include "host/report.h"
#include "os/console.h"

namespace rushlight::compiler {
namespace {

/// Of the error that the floor allows. A choice that only just passes on the samples often fails on others.
constexpr double kAimedError = 0.25;
constexpr int64_t kCuts = 4;
/// Once measuring has cost this much, as 180 runs of ResNet-50 do, spans of layers are made wider whole.
constexpr int64_t kMeasuringWork = 6'000'000'000;
constexpr int64_t kFewestMeasurements = 40;
constexpr int64_t kMostMeasurements = 256;
/// Whole trials that only prune steps stop once they have cost this much, as twelve do for ResNet-50.
constexpr int64_t kPruningWork = 3'000'000'000;
constexpr int64_t kMostPruningTrials = 64;

constexpr std::string_view kInBlocks = "da8w8-b32";
/// For each format, those that are a step wider, by preference. Narrower formats come first.
constexpr std::array<std::string_view, 3> kWider[] = {
    {"a8w4", "int8"},    {"int8", "da8w8", "a16w8"},    {"a16w4", "a16w8"},
    {"a16w8", "a16w16"}, {"da8w4", kInBlocks, "da8w8"}, {"da8w6", kInBlocks, "da8w8"},
    {"da8w8", kInBlocks}};

/// The formats from the model's up to float. A rung is a position in this list.
List<std::string> ladder_from(const std::string& format, const TargetRules& rules) {
  const auto has = [&](std::string_view name) {
    return rules.formats.contains(name) && (name != kInBlocks || rules.has_block_kernels);
  };
  List<std::string> ladder{format == "float" ? std::string(name_of(rules.precision)) : format};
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
    const Ints rungs = without_implied(prune(find_steps()));
    if (must_stay && rungs.contains(float_rung())) refuse_floats(plain, rungs);
    return {overrides_for(rungs), cost_of(rungs)};
  }

 private:
  /// Consecutive candidates at one rung. `sensitivity` is the error when they alone are quantized.
  struct Span {
    Ints members;
    int64_t rung = 0;
    double sensitivity = 0;
  };

  int64_t float_rung() const { return ladder_.size() - 1; }
  Ints all_at(int64_t rung) const { return Ints(candidates_.size(), rung); }

  Ints rungs_after(const List<Span>& steps) const {
    Ints rungs = all_at(0);
    for (const Span& step : steps) {
      for (const int64_t member : step.members) rungs[member] = step.rung;
    }
    return rungs;
  }

  /// Dynamic formats are only for linear layers.
  int64_t rung_for(int64_t member, int64_t rung) const {
    const Candidate& candidate = candidates_[member];
    const bool lacks_it =
        rung > 0 && (candidate.is_float || (ladder_[rung].starts_with("da") && !candidate.is_linear));
    return lacks_it ? float_rung() : rung;
  }

  Overrides overrides_for(const Ints& rungs) const {
    List<std::string> nodes;
    std::map<std::string, int64_t> highest;
    for (int64_t member = 0; member < rungs.size(); ++member) {
      if (rungs[member] == 0) continue;
      for (const std::string& node : candidates_[member].widened) {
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

  Span measured(Span span) {
    std::set<std::string> nodes;
    for (const int64_t member : span.members) {
      if (rung_for(member, span.rung) < float_rung())
        nodes.insert(candidates_[member].nodes.begin(), candidates_[member].nodes.end());
    }
    span.sensitivity = 0;
    if (nodes.empty() || span.rung >= top_) return span;
    progress_.show(fmt::format("measuring the harm of layers alone: {}", ++measurements_));
    const auto alone = quantizer_.attempt(overrides_for(all_at(span.rung)), &nodes);
    span.sensitivity = judge_.judge_quickly(*judge_.compile(*alone, false)).error;
    return span;
  }

  /// Splits the most sensitive span, or else makes it wider and adds that to the steps.
  void advance(List<Span>& spans, List<Span>& steps) {
    const auto worst = std::ranges::max_element(spans, {}, &Span::sensitivity);
    const Span span = std::move(*worst);
    spans.erase(worst);
    if (span.members.size() > 1 && may_measure()) {
      const int64_t length = ceil_div(span.members.size(), kCuts);
      for (int64_t start = 0; start < span.members.size(); start += length)
        spans.push_back(measured({span.members.from(start).before(length), span.rung}));
      return;
    }
    steps.push_back(
        {span.members, span.members.size() > 1 ? span.rung + 1 : rung_for(span.members[0], span.rung + 1)});
    if (steps[-1].rung < top_) spans.push_back(measured(steps[-1]));
  }

  /// The most useful first. Together they reach the goal.
  List<Span> find_steps() {
    List<Span> steps;
    List<Span> spans{{ir::range(0, candidates_.size()), 0, HUGE_VAL}};
    const auto sum = [&] {
      return std::transform_reduce(spans.begin(), spans.end(), 0.0, std::plus(),
                                   std::mem_fn(&Span::sensitivity));
    };
    for (double allowed = goal_; !spans.empty();) {
      for (const int64_t known = steps.size(); !spans.empty() && (steps.size() == known || sum() > allowed);)
        advance(spans, steps);
      const double error = try_rungs(rungs_after(steps)).error;
      if (error <= goal_) break;
      if (may_measure() && judge_.focus())
        spans = spans.map([&](const Span& span) { return measured(span); });
      allowed = std::min(goal_, sum() * std::clamp(goal_ / error, 0.25, 0.8));
    }
    return steps;
  }

  /// Leaves out as many of the last steps as it can, and then each other one that is not needed.
  Ints prune(List<Span> steps) {
    int64_t trials = std::clamp<int64_t>(kPruningWork / (judge_.work() + 1), 2, kMostPruningTrials);
    const auto is_enough = [&](const List<Span>& fewer) {
      return !fewer.empty() && trials-- > 0 && try_rungs(rungs_after(fewer)).error <= goal_;
    };
    // The estimate is seldom far out, so the strides start short.
    for (int64_t stride = ceil_div(steps.size(), 8), growth = 2; stride > 0; stride = stride * growth / 2) {
      const bool is_pruned = is_enough(steps.before(-stride));
      if (is_pruned) steps = steps.before(-stride);
      growth = !is_pruned || growth == 1 ? 1 : 4;
    }
    for (int64_t index = steps.size() - 2; index >= 0; --index) {
      if (is_enough(steps.without(index))) steps = steps.without(index);
    }
    return rungs_after(steps);
  }

  /// Drops the overrides of calls that the annotator leaves in float anyway, now that their neighbours are.
  Ints without_implied(Ints rungs) const {
    Ints of_layers = rungs;
    for (int64_t member = 0; member < rungs.size(); ++member) {
      if (candidates_[member].weights == 0) of_layers[member] = 0;
    }
    std::set<std::string> quantized;
    const std::unique_ptr<Attempt> attempt = quantizer_.decide(overrides_for(of_layers));
    for (const Job& job : attempt->jobs) {
      for (int64_t call = 0; call < job.annotations.calls.size(); ++call) {
        if (job.annotations.calls[call].is_lossy())
          quantized.insert(job.calls.outline.calls[call].origin->node);
      }
    }
    for (int64_t member = 0; member < rungs.size(); ++member) {
      if (!quantized.contains(candidates_[member].widened[0])) rungs[member] = of_layers[member];
    }
    return rungs;
  }

  std::string cost_of(const Ints& rungs) const {
    const auto bytes_of = [&](int64_t rung) {
      if (ladder_[rung] == "fp16" || ladder_[rung] == "bf16") return 2.0;
      const std::optional<Format> format = quantizer_.rules.resolve({ladder_[rung]}, {});
      return format ? format->weights.bits() / 8.0 : 4.0;
    };
    double all = 0;
    double added = 0;
    std::map<int64_t, double> products;
    for (int64_t member = 0; member < rungs.size(); ++member) {
      const int64_t rung = rung_for(member, rungs[member]);
      all += candidates_[member].multiply_adds;
      added += candidates_[member].weights * (bytes_of(rung) - bytes_of(0));
      if (rung > 0) products[rung] += candidates_[member].multiply_adds;
    }
    const std::string moved = join(products, " and ", [&](const auto& entry) {
      return fmt::format("{:.1f}% in {}", 100 * entry.second / std::max(all, 1.0), ladder_[entry.first]);
    });
    return fmt::format("about {} more weights, and of the layers' products {}",
                       host::bytes_text(static_cast<int64_t>(added)), moved);
  }

  [[noreturn]] void refuse_hopeless(const Verdict& best) const {
    fail(ErrorKind::kInput,
         "{} needs a cosine of {} with the float model's, but with every layer that no override names in "
         "float, the cosine is only {:.4f}; look to the overrides and quantized_io, or accept it with "
         "least_cosine=0",
         best.part, floor_.cosine, best.cosine());
  }

  [[noreturn]] void refuse_floats(const Verdict& plain, const Ints& rungs) const {
    const Overrides overrides = overrides_for(rungs);
    List<std::string> layers;
    for (int64_t member = 0; member < rungs.size(); ++member) {
      if (rungs[member] == float_rung())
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

// Each layer is quantized alone, to rank the layers by their harm. Halving then finds how many of the worst
// must be wider, with the real quantizer at every try.

#include "compiler/quantize/widen.h"

#include <set>

#include "host/progress.h"
#include "ir/copy.h"

namespace rushlight::compiler {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)
using Layer = CallGraph::Call::Layer;
using Overrides = std::vector<std::pair<std::string, std::string>>;

constexpr int64_t kRankedSamples = 2;
constexpr int64_t kJudgedSamples = 8;
/// Of the error that the limit allows. A choice that only just passes on the samples often fails on others.
constexpr double kSpareError = 0.2;

/// For each format, those that are a step wider, by preference.
constexpr std::array<std::string_view, 3> kWider[] = {{"int8", "da8w8", "a16w8"}, {"a8w4", "int8"},
                                                      {"a16w4", "a16w8"},         {"a16w8", "a16w16"},
                                                      {"da8w4", "da8w8"},         {"da8w6", "da8w8"}};

/// A layer, or another call with scales of its own.
struct Candidate {
  std::string name;
  /// It, and the calls that run as one with it.
  std::set<std::string> nodes;
  bool is_linear;
  double harm = 0;
};

class Search {
 public:
  Search(std::list<Graph>& methods, const TargetRules& rules, const Quantization& wanted,
         const List<CalibrationSource>& sources, const List<IntegerPorts>& ports, const StandIns& stand_ins)
      : methods_(methods),
        rules_(rules),
        wanted_(wanted),
        ports_(ports),
        stand_ins_(stand_ins),
        samples_(sources.size()),
        float_(rules.has_fp16 ? "fp16" : "float"),
        wider_(float_) {
    Trial trial(methods, stand_ins);
    for (int64_t index = 0; index < sources.size(); ++index) keep_samples(index, sources[index], trial);
    for (const auto& [format, first, second] : kWider) {
      if (format != wanted.format) continue;
      if (rules.formats.contains(second)) wider_ = second;
      if (rules.formats.contains(first)) wider_ = first;
    }
  }

  host::Findings run() {
    std::string statistics;
    const double plain = try_overrides({}, &statistics);
    Overrides chosen;
    if (plain < *wanted_.least_cosine) {
      rank(read_statistics(statistics));
      chosen = choose();
    }
    host::Findings findings = quantize(methods_, chosen);
    findings.overrides = chosen;
    findings.cosines = {plain, chosen.empty() ? plain : cosines_.at(chosen)};
    return findings;
  }

 private:
  struct Sample {
    host::Arrays inputs;
    host::Arrays outputs;
  };

  /// The user's function may be good for only one pass.
  void keep_samples(int64_t index, const CalibrationSource& source, Trial& trial) {
    Method& method = trial.method(index);
    if (!source.sampler)
      fail(ErrorKind::kInput, "least_cosine needs calibration samples of method '{}' to measure it on",
           method.signature().name);
    take_samples(source.sampler, method.signature(), "calibration", [&](const host::Arrays& inputs) {
      host::Arrays outputs = host::run_on_copies(method, inputs);
      if (std::ranges::none_of(outputs, [](const host::Array& y) { return is_float(y.tensor.dtype); }))
        fail(ErrorKind::kInput,
             "least_cosine needs an output of floats; let the model return its scores too");
      samples_[index].push_back({inputs, samples_[index].size() < kJudgedSamples ? outputs : host::Arrays()});
      return outputs;
    });
  }

  static std::list<Graph> copies_of(const std::list<Graph>& methods) {
    std::list<Graph> copies;
    for (const Graph& method : methods) copy_graph(method, copies.emplace_back());
    return copies;
  }

  host::Findings quantize(std::list<Graph>& methods, const Overrides& overrides) const {
    Quantization wishes = wanted_;
    for (const auto& [name, format] : overrides) wishes.overrides.emplace_back(name, NumberFormat{format});
    const List<CalibrationSource> sources = samples_.map([](const List<Sample>& samples) {
      return CalibrationSource{[&samples](Method& method) {
        for (const Sample& sample : samples) method.run(host::tensors_of(sample.inputs));
      }};
    });
    return quantize_methods(methods, prepare_methods(methods, rules_, wishes), sources, ports_, stand_ins_);
  }

  /// The worst over the float outputs of the first samples.
  double cosine_of(std::list<Graph>& quantized, int64_t count) const {
    Trial trial(quantized, stand_ins_);
    double worst = 1;
    for (int64_t index = 0; index < samples_.size(); ++index) {
      for (const Sample& sample : samples_[index].before(count)) {
        for (size_t i = 0; const host::Array& got : host::run_on_copies(trial.method(index), sample.inputs)) {
          host::Deviation deviation;
          deviation.add(got.tensor, sample.outputs[i++].tensor);
          if (is_float(got.tensor.dtype)) worst = std::min(worst, deviation.cosine());
        }
      }
    }
    return worst;
  }

  double try_overrides(const Overrides& overrides, std::string* statistics = nullptr) {
    if (cosines_.contains(overrides)) return cosines_.at(overrides);
    std::list<Graph> copies = copies_of(methods_);
    const host::Findings findings = quantize(copies, overrides);
    if (statistics != nullptr) *statistics = findings.statistics;
    return cosines_[overrides] = cosine_of(copies, kJudgedSamples);
  }

  void find_candidates(std::list<Graph>& prepared, const Policy& policy) {
    std::map<std::string, int64_t> places;
    for (Graph& method : prepared) {
      const CallGraph graph = Calls(method).outline;
      const Annotations annotations = annotate(graph, policy);
      std::map<int64_t, int64_t> by_end;
      for (int64_t index = 0; index < graph.calls.size(); ++index) {
        const Origin& origin = *graph.calls[index].origin;
        const Annotations::Call& call = annotations.calls[index];
        if (!by_end.contains(call.unit_end) && call.format && policy.choose(origin).strength == 0 &&
            (call.format->is_dynamic || rules_.scales_of(origin.sharing) == Scales::kSeparate)) {
          const auto [entry, is_new] = places.try_emplace(origin.node, candidates_.size());
          if (is_new)
            candidates_.push_back({name_for(origin), {}, graph.calls[index].layer == Layer::kLinear});
          by_end[call.unit_end] = entry->second;
        }
        if (by_end.contains(call.unit_end)) candidates_[by_end.at(call.unit_end)].nodes.insert(origin.node);
      }
    }
  }

  /// Its module's, if that has no other call, since such a name outlasts changes to the model.
  std::string name_for(const Origin& origin) const {
    const auto is_another_inside = [&](const Origin* other) {
      return other->node != origin.node && (other->module_path == origin.module_path ||
                                            other->module_path.starts_with(origin.module_path + "."));
    };
    return origin.module_path.empty() || std::ranges::any_of(origins_, is_another_inside)
               ? "node:" + origin.node
               : origin.module_path;
  }

  void rank(const StatisticsByMethod& statistics) {
    std::list<Graph> prepared = copies_of(methods_);
    find_candidates(prepared, prepare_methods(prepared, rules_, wanted_));
    List<CalibrationSource> sources;
    for (const Graph& method : prepared) sources.push_back({.statistics = statistics.at(method.name)});
    host::Progress progress;
    for (double done = 0; Candidate & candidate : candidates_) {
      progress.show_bar("quantizing each layer alone", done++ / static_cast<double>(candidates_.size()));
      Quantization alone{wanted_};
      alone.format = "float";
      alone.overrides.clear();
      for (const std::string& node : candidate.nodes) alone.overrides.emplace_back("node:" + node, wanted_);
      std::list<Graph> copies = copies_of(prepared);
      quantize_methods(copies, Policy(rules_, alone, origins_of(copies)), sources,
                       List<IntegerPorts>(ports_.size()), stand_ins_);
      candidate.harm = 1 - cosine_of(copies, kRankedSamples);
    }
    std::ranges::stable_sort(candidates_, std::greater(), &Candidate::harm);
  }

  /// The worst `floats` are in float, and the others up to `count` a step wider.
  Overrides overrides_for(int64_t floats, int64_t count) const {
    Overrides overrides;
    for (const Candidate& candidate : candidates_.before(count)) {
      const bool has_step =
          std::ssize(overrides) >= floats && (candidate.is_linear || !wider_.starts_with("da"));
      overrides.emplace_back(candidate.name, has_step ? wider_ : float_);
    }
    return overrides;
  }

  /// The least number from `low` on whose overrides reach the goal, given that all candidates do.
  int64_t least_that_reaches(double goal, int64_t low, FunctionRef<Overrides(int64_t)> overrides) {
    int64_t high = candidates_.size();
    for (int64_t middle = low; low < high; middle = (low + high) / 2) {
      try_overrides(overrides(middle)) >= goal ? high = middle : low = middle + 1;
    }
    return high;
  }

  Overrides choose() {
    const int64_t all = candidates_.size();
    const double limit = *wanted_.least_cosine, best = try_overrides(overrides_for(all, all));
    if (best < limit)
      fail(ErrorKind::kInput,
           "least_cosine is {}, but with every layer that no override names in float, the cosine is only "
           "{:.6f}",
           limit, best);
    const double goal = limit + kSpareError * (best - limit);
    const int64_t floats =
        least_that_reaches(goal, 0, [&](int64_t count) { return overrides_for(count, all); });
    return overrides_for(floats, least_that_reaches(goal, floats, [&](int64_t count) {
                           return overrides_for(floats, count);
                         }));
  }

  std::list<Graph>& methods_;
  const TargetRules& rules_;
  const Quantization& wanted_;
  const List<IntegerPorts>& ports_;
  const StandIns& stand_ins_;
  Origins origins_ = origins_of(methods_);
  List<List<Sample>> samples_;
  std::string float_;
  std::string wider_;
  List<Candidate> candidates_;
  std::map<Overrides, double> cosines_;
};

}  // namespace

host::Findings quantize_to_reach(std::list<Graph>& methods, const TargetRules& rules,
                                 const Quantization& wanted, const List<CalibrationSource>& sources,
                                 const List<IntegerPorts>& ports, const StandIns& stand_ins) {
  if (!(0 < *wanted.least_cosine && *wanted.least_cosine < 1))
    fail(ErrorKind::kInput, "least_cosine is {}, but must lie between 0 and 1, as 0.99 does",
         *wanted.least_cosine);
  return Search(methods, rules, wanted, sources, ports, stand_ins).run();
}

}  // namespace rushlight::compiler

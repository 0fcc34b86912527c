#include "compiler/quantize/quantize.h"

#include "compiler/partition/partition.h"
#include "compiler/passes/passes.h"
#include "compiler/quantize/guard.h"
#include "ir/ops.h"

namespace rushlight::compiler {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

/// That is 30 dB, since 16 bits promise more than 8.
constexpr double kDefaultHalfCosine = 0.9995;
/// By default one sample may be 6 dB under the floor.
constexpr double kSlack = 4;

/// Where scales are chosen for each row, the products of a recurrent layer become linear layers in a loop.
void open_recurrent_layers(Graph& method, const Policy& policy) {
  const auto open = [&](const Node& node) -> Values {
    const std::optional<Format> format = node.origin ? policy.choose(*node.origin).format : std::nullopt;
    if (!format || !format->is_dynamic || format->has_block_kernels || node.is_static) return {};
    auto layer = std::make_shared<Origin>(*node.origin);
    layer->sharing = Sharing::kLayer;
    Cursor::current().origin = layer;
    return node.primitive->decompose(node);
  };
  bool has_any = false;
  for_each_node(method.body, [&](const Node& node) { has_any |= node.is(kRecurrent); });
  if (has_any) rewrite(method, {{"open a recurrent layer", &kRecurrent, open}}, Merge::kWithinCalls);
}

void prepare(Graph& method, const Policy& policy) {
  if (policy.rules().has_fp16) {
    hold_calls(method, [&](const Node& node) {
      const Policy::Choice choice = policy.choose(*node.origin);
      return choice.is_for_cpu ? fmt::format("the override for '{}' is float, and not fp16", choice.override)
                               : "";
    });
  }
  rewrite(method,
          {norm_folding([&](const Origin& norm, const Origin& layer) { return policy.folds(norm, layer); })},
          Merge::kWithinCalls);
  open_recurrent_layers(method, policy);
  if (policy.rules().open != nullptr) policy.rules().open(method);
}

/// Whether a trial can run it without anything of the user's, or a vendor's.
bool needs_only_the_cpu(const Graph& method) {
  bool is_plain = true;
  for_each_node(method.body, [&](const Node& node) {
    is_plain &= !node.is(kCustom) && !node.is(kTosaCustom) && !node.is(kDelegate);
  });
  return is_plain;
}

/// Whether 16-bit floats are all that is asked for.
bool is_only_in_halves(const Quantization& wanted, const TargetRules& rules) {
  return rules.precision != Precision::kFloat32 && wanted.format == "float" &&
         std::ranges::all_of(wanted.overrides,
                             [](const auto& entry) { return entry.second.format == "float"; });
}

class Pipeline {
 public:
  Pipeline(std::list<Graph>& methods, const TargetRules& rules, const Quantization& wanted,
           const List<CalibrationSource>& sources, const List<IntegerPorts>& ports)
      : methods_(methods),
        sources_(sources),
        policy_(rules, wanted, origins_of(methods)),
        floor_{
            wanted.least_cosine.value_or(is_only_in_halves(wanted, rules) ? kDefaultHalfCosine
                                                                          : kDefaultCosine),
            wanted.least_cosine.has_value(),
            std::ranges::any_of(sources, [](const CalibrationSource& each) { return bool(each.sampler); })},
        name_(is_only_in_halves(wanted, rules) ? name_of(rules.precision) : wanted.format),
        purpose_(fmt::format("{} on {}", name_, rules.name)),
        quantizer_{methods, rules, wanted, ports, seen_} {}

  host::Findings run(const StandIns& stand_ins) {
    List<std::string> fingerprints;
    for (Graph& method : methods_) {
      fingerprints.push_back(fingerprint_of(method));
      take_statistics(method, sources_[seen_.size()], fingerprints[-1]);
      prepare(method, policy_);
    }
    observe(stand_ins);
    std::unique_ptr<Attempt> attempt = quantizer_.attempt(findings_.overrides);
    List<std::map<int64_t, host::Deviation>> deviations(seen_.size());
    if (judge_) deviations = guard(attempt);

    StatisticsByMethod statistics;
    for (int64_t index = 0; const Job& job : attempt->jobs) {
      Statistics& own = statistics[job.graph.name] = job.statistics;
      own.weights = fingerprints[index];
      if (floor_.cosine > 0 && sources_[index].sampler) {
        own.guarded_for = purpose_;
        own.overrides = findings_.overrides;
      }
      findings_.layers.push_back(job.findings(deviations[index++]));
      if (is_only_in_halves(quantizer_.wanted, quantizer_.rules)) job.graph.float_calls.clear();
      rewrite(job.graph, {}, Merge::kWithinCalls);
    }
    findings_.statistics = write_statistics(statistics);
    methods_.swap(attempt->methods);
    return std::move(findings_);
  }

 private:
  /// Saved statistics also hold the overrides that the guard chose when it had the samples.
  void take_statistics(const Graph& method, const CalibrationSource& source, const std::string& fingerprint) {
    const Statistics& given = seen_.emplace_back().statistics = source.statistics.value_or(Statistics());
    if (!given.weights.empty() && given.weights != fingerprint)
      fail(ErrorKind::kInput,
           "the statistics of method '{}' are of another model, or of other weights; calibrate again",
           method.name);
    if (floor_.cosine == 0) return;
    if (given.guarded_for != purpose_) {
      // What sufficed for a format serves it on another target too, and any that has 16 bits.
      const bool is_alike =
          given.overrides.empty() && given.guarded_for.starts_with(quantizer_.wanted.format + " ");
      if (!given.guarded_for.empty() && !is_alike && quantizer_.wanted.format == "int8")
        fail(ErrorKind::kInput,
             "the statistics were checked for {}{}, which says nothing of {}; calibrate again",
             given.guarded_for, given.overrides.empty() ? "" : " with some layers wider", purpose_);
      return;
    }
    is_settled_ = !floor_.is_named;
    if (!is_settled_ || !findings_.overrides.empty()) return;
    const Origins origins = origins_of(methods_);
    for (const auto& entry : given.overrides) {
      const Selector selector(entry.first, origins, "the statistics' override for");
      const auto is_the_users = [&](const Origin* origin) {
        return selector.strength(*origin) > 0 && policy_.choose(*origin).strength > 0;
      };
      if (std::ranges::none_of(origins, is_the_users)) findings_.overrides.push_back(entry);
    }
  }

  /// Runs the float methods, if there is anything to run them on.
  void observe(const StandIns& stand_ins) {
    Attempt floats(methods_, policy_, quantizer_.ports);
    bool has_examples = false;
    for (int64_t index = 0; Job & job : floats.jobs) {
      const CalibrationSource& source = sources_[index++];
      job.is_calibrated = bool(source.sampler);
      has_examples |= bool(source.examples);
      if (!job.annotations.groups.empty() && !source.sampler && !source.statistics) {
        fail(ErrorKind::kInput,
             "method '{}' needs calibration data, which shows the ranges of its activations; give some "
             "samples of real inputs, or use a dynamic format such as da8w8",
             job.graph.name);
      }
    }
    if (!floor_.may_refuse &&
        (floor_.cosine == 0 || !has_examples || !std::ranges::all_of(methods_, needs_only_the_cpu)))
      return;

    Trial& trial = judge_.emplace(floats, floor_.is_named ? 1 : kSlack, stand_ins).float_trial();
    // A method that only reads state should find there what the others write.
    Ints order = range(0, sources_.size());
    std::stable_partition(order.begin(), order.end(),
                          [&](int64_t index) { return mutates(floats.jobs[index].graph); });
    for (const int64_t index : order) {
      const Job& job = floats.jobs[index];
      if (job.is_calibrated) {
        seen_[index] = calibrate(job, trial, index, judge_->float_taps(index), sources_[index].sampler);
      } else if (sources_[index].examples) {
        seen_[index].samples = take_examples(trial, index, sources_[index].examples);
      }
      judge_->add_samples(index, seen_[index].samples);
    }
    if (floor_.cosine > 0) judge_->record_reference();
  }

  bool may_widen() const {
    const std::optional<Format>& format = policy_.model_format();
    if (floor_.is_named) return true;
    // An accelerator's wider formats need the ranges of all tensors, which the first release did not save.
    const bool has_ranges =
        policy_.rules().mixes_float || std::ranges::none_of(sources_, [](const CalibrationSource& each) {
          return each.statistics && each.statistics->weights.empty();
        });
    return (format ? !format->has_4_bit_weights() : policy_.rules().precision != Precision::kFloat32) &&
           !is_settled_ && has_ranges;
  }

  /// Replaces an attempt that is under the floor. Returns how far each layer is from float in the end.
  List<std::map<int64_t, host::Deviation>> guard(std::unique_ptr<Attempt>& attempt) {
    std::unique_ptr<Trial> trial = judge_->compile(*attempt, true);
    if (!judge_->can_judge()) return judge_->compare(*trial);
    const Verdict plain = judge_->judge(*trial);
    Verdict last = plain;
    if (plain.error > floor_.error() && may_widen()) {
      trial.reset();
      Repair repair = find_repair(quantizer_, *judge_, find_candidates(*attempt, policy_), floor_, plain);
      attempt = quantizer_.attempt(repair.overrides);
      trial = judge_->compile(*attempt, true);
      last = judge_->judge(*trial);
      findings_.overrides = std::move(repair.overrides);
      findings_.cost = std::move(repair.cost);
    }
    if (std::isinf(last.error))
      fail(ErrorKind::kInput,
           "quantizing to {} gives NaN or an overflow where the float model has none, in {}; choose a wider "
           "format, or leave some layers in float with overrides",
           name_, last.part);
    findings_.cosines = {plain.cosine(), last.cosine()};
    findings_.worst_part = last.part + (floor_.may_refuse ? "" : ", without calibration samples");
    return judge_->compare(*trial);
  }

  std::list<Graph>& methods_;
  const List<CalibrationSource>& sources_;
  Policy policy_;
  Floor floor_;
  std::string name_;
  std::string purpose_;
  List<Observations> seen_;
  Quantizer quantizer_;
  std::optional<Judge> judge_;
  /// Whether the statistics hold the guard's choice, so that it need not search.
  bool is_settled_ = false;
  host::Findings findings_;
};

}  // namespace

host::Findings quantize_methods(std::list<Graph>& methods, const TargetRules& rules,
                                const Quantization& wanted, const List<CalibrationSource>& sources,
                                const List<IntegerPorts>& ports, const StandIns& stand_ins) {
  if (!is_only_in_halves(wanted, rules) && std::ranges::any_of(methods, has_conversions))
    fail(ErrorKind::kInput,
         "the model is quantized already, and its scales are never changed; compile it without quantize");
  if (wanted.least_cosine && !(0 <= *wanted.least_cosine && *wanted.least_cosine < 1))
    fail(ErrorKind::kInput, "least_cosine is {}, but must lie between 0 and 1, as 0.99 does",
         *wanted.least_cosine);
  host::Findings findings = Pipeline(methods, rules, wanted, sources, ports).run(stand_ins);
  if (wanted.least_cosine > 0 && !findings.cosines)
    fail(ErrorKind::kInput,
         "least_cosine needs calibration samples, and a result of floats to measure on them");
  return findings;
}

}  // namespace rushlight::compiler

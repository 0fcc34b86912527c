#include "debug/tune.h"

#include "base/nearest.h"
#include "base/throw.h"
#include "compiler/quantize/quantize.h"
#include "compiler/quantize/rules.h"
#include "debug/device.h"
#include "driver/targets.h"
#include "host/copies.h"
#include "host/deviation.h"
#include "host/report.h"
#include "measure/timing.h"
#include "os/console.h"
#include "text/value.h"

namespace rushlight::debug {
namespace {

/// Those that may be the fastest. Each tends to be less accurate than those before it.
constexpr std::string_view kUsual[] = {"fp16",  "bf16", "da8w8-b32", "da8w8",
                                       "a16w8", "int8", "da8w6",     "da8w4"};
/// Calibration leaves out one sample of so many, to measure on.
constexpr int64_t kHeldOut = 4;
/// A file must be this much faster than one before it, so that noise does not choose the less accurate.
constexpr double kLeastGain = 1.05;
constexpr int kRounds = 3;

struct Candidate {
  std::string name;
  std::optional<Program> program;
  /// Why there is none, or why it will not do.
  std::string objection;
  double cosine = 1;
  std::vector<double> scores;
  std::optional<measure::Times> times;

  bool will_do() const { return objection.empty(); }
};

std::vector<std::string> names_to_try(const TuneOptions& options) {
  std::vector<std::string> known(std::begin(kUsual), std::end(kUsual));
  if (options.formats.empty()) return known;
  const compiler::TargetRules rules = compiler::TargetRules::of_cpu();
  for (const std::string_view format : rules.formats) {
    if (std::ranges::count(kUsual, format) == 0) known.emplace_back(format);
  }
  const std::vector<std::string> given = names_in(options.formats, lower_case);
  for (const std::string& name : given) {
    if (std::ranges::count(known, name) == 0 && name != "fp32")
      fail(ErrorKind::kInput, "{}", no_such("format", name, known));
  }
  std::erase_if(known, [&](const std::string& name) { return std::ranges::count(given, name) == 0; });
  return known;
}

class Tuner {
 public:
  Tuner(const MethodSource& source, const CompileOptions& compiling, const compiler::Sampler& samples,
        const TuneOptions& options)
      : source_(source),
        compiling_(compiling),
        samples_(samples),
        options_(options),
        least_cosine_(options.least_cosine.value_or(options.metrics.empty() ? compiler::kDefaultCosine : 0)) {
    if (!(least_cosine_ >= 0 && least_cosine_ < 1))
      fail(ErrorKind::kInput, "least_cosine is {}, and must be from 0 to under 1", least_cosine_);
    if (!(options.most_drop >= 0))
      fail(ErrorKind::kInput, "most_drop is {}, and must be 0 or more", options.most_drop);
  }

  Tuned run() {
    const std::vector<std::string> names = names_to_try(options_);
    progress_.show("tuning: the float model");
    const Program in_float =
        options_.in_float ? *options_.in_float : compile({source_}, {.data = compiling_.data});
    wanted_ = outputs_of(in_float);
    for (const Metric& metric : options_.metrics) wanted_scores_.push_back(metric.measure(wanted_));
    all_.push_back(is_for_this_cpu() ? judged("fp32", in_float, wanted_) : attempt("fp32"));
    // A device that cannot be reached is better found now.
    if (all_[0].program && is_remote()) time(all_[0]);
    for (const std::string& name : names) {
      const os::Heading heading(fmt::format("{} ({} of {})", name, all_.size(), names.size()));
      all_.push_back(attempt(name));
    }
    for (int round = 0; round < (is_remote() ? 1 : kRounds); ++round) {
      for (Candidate& each : all_) {
        if (each.program && !(is_remote() && each.times)) time(each);
      }
    }
    const Candidate& best = fastest();
    return {best.program.value(), report(best)};
  }

 private:
  bool is_remote() const { return !options_.device.empty(); }
  bool is_for_this_cpu() const { return driver::open_targets(compiling_.targets).empty(); }

  Model load(const Program& program) const {
    return Model(
        program,
        {.threads = options_.threads, .delegates = builtin_delegates(), .seed = 0, .gpu = options_.gpu});
  }

  std::vector<io::Arrays> outputs_of(const Program& program) {
    if (program.methods().size() > 1)
      unsupported("the model has {} methods, and only one can be tuned", program.methods().size());
    Model model = load(program);
    Method& method = model.method();
    std::vector<io::Arrays> outputs;
    compiler::take_samples(samples_, method.signature(), "tuning", [&](const io::Arrays& inputs) {
      if (outputs.empty()) first_inputs_ = inputs;
      return outputs.emplace_back(host::run_on_copies(method, inputs));
    });
    return outputs;
  }

  /// With a few samples it is the last, and with one there is none.
  bool is_held_out(int64_t sample) const {
    const int64_t period = std::min<int64_t>(kHeldOut, std::ssize(wanted_));
    return period > 1 && sample % period == period - 1;
  }

  Program compile_as(const std::string& name) const {
    if (name == "fp32") return compile({source_}, compiling_);
    CompileOptions options = compiling_;
    const bool is_precision = name == "fp16" || name == "bf16";
    options.precision = is_precision ? name : "fp32";
    options.quantize = is_precision ? Quantization{{"float"}, {}, "float32"} : Quantization{{name}};
    if (least_cosine_ > 0) options.quantize->least_cosine = least_cosine_;
    options.calibration.run_samples = [this](Method& method) {
      int64_t sample = 0;
      compiler::take_samples(samples_, method.signature(), "calibration", [&](const io::Arrays& inputs) {
        return is_held_out(sample++) ? wanted_.at(sample - 1) : host::run_on_copies(method, inputs);
      });
    };
    return compile({source_}, options);
  }

  /// The guard's is over the calibration samples and each part of an output. It also stands for what cannot
  /// be compared here: integers, and results whose size the data decides.
  double cosine_of(const Program& program, const std::vector<io::Arrays>& outputs) const {
    const auto& guards = program.contents().findings.cosines;
    double least = guards ? (*guards)[1] : 1;
    for (size_t output = 0; output < wanted_[0].size(); ++output) {
      host::Deviation deviation;
      for (size_t sample = 0; sample < wanted_.size(); ++sample) {
        const Tensor& got = outputs.at(sample)[output].tensor;
        const Tensor& wanted = wanted_[sample][output].tensor;
        if ((is_held_out(static_cast<int64_t>(sample)) || wanted_.size() == 1) && is_float(wanted.dtype) &&
            std::ranges::equal(got.shape(), wanted.shape()))
          deviation.add(got, wanted);
      }
      // The cosine that this noise guarantees, so that a wrong scale counts too.
      least = std::min(least, std::sqrt(std::max(0.0, 1 - std::pow(10, -deviation.decibels() / 10))));
    }
    return least;
  }

  Candidate attempt(const std::string& name) {
    std::optional<Program> program;
    std::vector<io::Arrays> outputs;
    try {
      outputs = outputs_of(program.emplace(compile_as(name)));
    } catch (const Error& error) {
      throw_if_interrupted();
      if (error.kind() == ErrorKind::kFailure) throw;
      return {name, {}, error.what()};
    }
    return judged(name, *program, outputs);
  }

  Candidate judged(const std::string& name, const Program& program,
                   const std::vector<io::Arrays>& outputs) const {
    Candidate made{name, program};
    made.cosine = cosine_of(program, outputs);
    if (made.cosine < least_cosine_) made.objection = fmt::format("its cosine is under {}", least_cosine_);
    for (const Metric& metric : options_.metrics) {
      const double least = wanted_scores_[made.scores.size()] - options_.most_drop;
      if (!(made.scores.emplace_back(metric.measure(outputs)) >= least))
        made.objection = fmt::format("its {} is under {:.4f}", metric.name, least);
    }
    return made;
  }

  /// Keeps the calmest round, since other load only adds time.
  void time(Candidate& candidate) {
    progress_.show("timing " + candidate.name);
    const Program& program = candidate.program.value();
    const io::Arrays inputs = host::as_inputs_of(program.methods()[0], first_inputs_);
    measure::Times times;
    if (is_remote()) {
      const Device device{.name = options_.device,
                          .runner = options_.runner,
                          .threads = options_.threads,
                          .seconds = options_.seconds};
      const text::Value told =
          text::parse_json(device.report("bench-json", program, inputs).text(), "the device's report");
      times.milliseconds = {told["fastest_ms"].real("the time"), told["median_ms"].real("the time")};
    } else {
      Model model = load(program);
      model.method().run(io::tensors_of(inputs));
      times = measure::repeat(model.method(), io::tensors_of(inputs), options_.seconds / kRounds);
    }
    if (!candidate.times || times.median() < candidate.times->median()) candidate.times = std::move(times);
  }

  static double milliseconds(const Candidate& candidate) { return candidate.times.value().median(); }

  const Candidate& fastest() const {
    const Candidate* best = nullptr;
    for (const Candidate& each : all_) {
      if (each.will_do() && (best == nullptr || kLeastGain * milliseconds(each) < milliseconds(*best)))
        best = &each;
    }
    if (best == nullptr)
      unsupported("no format will do:{}", join(all_, "", [](const Candidate& each) {
                    return "\n  " + each.name + ": " + each.objection;
                  }));
    return *best;
  }

  std::vector<std::string> cells(const Candidate& each, bool is_best) const {
    std::vector<std::string> row(3 + options_.metrics.size());
    if (each.program) {
      row = {host::bytes_text(static_cast<int64_t>(each.program->bytes().size())),
             fmt::format("{:.3f}", milliseconds(each)), fmt::format("{:.5f}", each.cosine)};
      for (const double score : each.scores) row.push_back(fmt::format("{:.4f}", score));
    }
    const size_t wider = each.program ? each.program->contents().findings.overrides.size() : 0;
    row.push_back(wider > 0 ? fmt::format("{}, with {} kept wider", each.name, wider) : each.name);
    row.push_back(is_best ? "chosen" : each.objection.substr(0, each.objection.find('\n')));
    return row;
  }

  Json json_of(const Candidate& each) const {
    Json fields =
        Json::object({{"format", each.name}, {"objection", each.will_do() ? Json() : each.objection}});
    if (!each.program) return fields;
    Json scores = Json::object();
    for (size_t i = 0; i < each.scores.size(); ++i)
      scores = std::move(scores).with({{options_.metrics[i].name, each.scores[i]}});
    return std::move(fields).with({{"bytes", each.program->bytes().size()},
                                   {"ms", milliseconds(each)},
                                   {"cosine", each.cosine},
                                   {"metrics", scores},
                                   {"overrides", Json::map(each.program->contents().findings.overrides)}});
  }

  Report report(const Candidate& best) const {
    Report report{"Tuning", fmt::format("{} is the fastest that is accurate enough", best.name)};
    if (&best != all_.data() && all_[0].times)
      report.summary +=
          fmt::format(", at {:.2f} times the speed of fp32", milliseconds(all_[0]) / milliseconds(best));
    report.summary += wanted_.size() > 1
                          ? "\n"
                          : "\nthe one sample both calibrated and measured, so give more to be sure\n";
    std::string disturbance;
    Table& table = report.add_table({"Tried", {"size", "ms", "cosine"}, 3 + options_.metrics.size()});
    for (const Metric& metric : options_.metrics) table.headings.push_back(metric.name);
    table.headings.insert(table.headings.end(), {"format", "verdict"});
    for (const Candidate& each : all_) {
      table.rows.push_back(cells(each, &each == &best));
      if (each.times && disturbance.empty()) disturbance = each.times->disturbance();
    }
    report.summary += disturbance;
    report.json =
        Json::object({{"chosen", best.name},
                      {"samples", wanted_.size()},
                      {"is_disturbed", !disturbance.empty()},
                      {"tried", Json::list(all_, [this](const Candidate& each) { return json_of(each); })}});
    return report;
  }

  const MethodSource& source_;
  const CompileOptions& compiling_;
  const compiler::Sampler& samples_;
  const TuneOptions& options_;
  double least_cosine_;
  io::Arrays first_inputs_;
  /// The float model's, on this CPU.
  std::vector<io::Arrays> wanted_;
  std::vector<double> wanted_scores_;
  std::vector<Candidate> all_;
  os::Progress progress_;
};

}  // namespace

Tuned tune(const MethodSource& source, const CompileOptions& compiling, const compiler::Sampler& samples,
           const TuneOptions& options) {
  return Tuner(source, compiling, samples, options).run();
}

}  // namespace rushlight::debug
